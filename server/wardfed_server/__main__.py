from wardfed_proto.launch import service_main
from wardfed_server.service import serve

service_main(serve, "wardfed_server")
