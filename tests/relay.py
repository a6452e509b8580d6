"""A TCP relay on loopback that can be cut or frozen. It also serves as an HTTP CONNECT proxy to its one target."""

import socket
import threading
from contextlib import suppress

from wardfed_proto.endpoints import host_and_port


class Relay:
    def __init__(self, target, as_proxy=False, idle_limit=None):
        self.requests = []
        self._target, self._as_proxy, self._idle_limit = target, as_proxy, idle_limit
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets, self._flowing, self._accepting = set(), threading.Event(), True
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        self._flowing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def cut(self):
        """Ends every connection. New ones are accepted and closed."""
        self._accepting = False
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def freeze(self):
        """Holds all bytes back, and tells neither end."""
        self._flowing.clear()

    def heal(self):
        self._accepting = True
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, near):
        with suppress(OSError), near:
            if not self._accepting:
                return
            if self._as_proxy:
                self.requests.append(near.recv(4096).decode())
            with socket.create_connection(host_and_port(self._target)) as far:
                if self._as_proxy:
                    near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                self._sockets |= {near, far}
                back = threading.Thread(target=self._pump, args=(far, near), daemon=True)
                back.start()
                self._pump(near, far)
                back.join()
                self._sockets -= {near, far}

    def _pump(self, source, sink):
        with suppress(OSError):
            source.settimeout(self._idle_limit)
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(2**16)) and self._flowing.wait():
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
