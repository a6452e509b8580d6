from wardfed_client.service import serve
from wardfed_proto.launch import service_main

service_main(serve, "wardfed_client")
