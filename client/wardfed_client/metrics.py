"""What a site counts and times. Memory use is left out, since it hints at the cohort's size."""

from wardfed_proto.monitoring import CODES, Metrics

ALL = Metrics("wardfed_site")

UPLOADS = ALL.counter("uploads", "Encrypted vectors sent.")
REFUSALS = ALL.counter("refusals", "Calls refused.", code=CODES)
BYTES = ALL.counter("message_bytes", "Message bodies.", direction=["up", "down"])
PHASES = ALL.phases("Time in each phase of a sum.", "train", "encrypt", "decrypt")
