"""The wire: the protobuf API, and the transport code that every party shares."""

import os

# gRPC's core prints to stderr what our own errors already say. It reads this when it first starts.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
