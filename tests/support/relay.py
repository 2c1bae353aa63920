"""A TCP relay that loses bytes on cue, for the faults that no server makes by itself."""
import select
import socket
import socketserver
import threading

from servers import free_port


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        try:
            with socket.create_connection(("127.0.0.1", self.server.target)) as server:
                self.carry(self.request, server)
        except OSError:
            pass  # one side left, so the other is closed too

    def carry(self, client, server):
        question, carried = b"", 0
        while ready := select.select([client, server], [], [], 60)[0]:
            if not (data := ready[0].recv(1 << 16)):
                return
            if ready[0] is server and self.server.cuts_after:
                room, carried = self.server.cuts_after - carried, carried + len(data)
                if len(data) >= room:
                    return client.sendall(data[:room])
            loss = self.server.take_loss(data) if ready[0] is client else None
            if loss == "delayed":
                client.shutdown(socket.SHUT_RDWR)
                self.server.go_on.wait(60)
            if loss != "request":
                (server if ready[0] is client else client).sendall(data)
            if ready[0] is server:
                self.server.count_answer(question)
            question = data if ready[0] is client else b""
            if loss in ("reply", "delayed"):
                server.recv(1 << 16)
            if loss:
                self.server.lost.append(loss)
                return


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True

    def __init__(self, target, cuts_after=None):
        """With `cuts_after`, no connection carries more bytes than that from the server."""
        self.cuts_after = cuts_after
        self.target, self.port, self.losses = target, free_port(), {}
        self.lost, self.go_on = [], threading.Event()
        self.answers = {}  # by the marker of a loss, how many later messages got an answer
        super().__init__(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def lose(self, what, marker):
        """Cuts the line at the next message with `marker`, losing the "request" or its "reply".

        A "delayed" request reaches the server after the cut, once `go_on` is set.
        """
        self.losses[marker], self.answers[marker] = what, 0

    def before(self, place):
        """The URI that leads to `place` through the relay."""
        return place.replace(f":{self.target}/", f":{self.port}/")

    def take_loss(self, data):
        return next((self.losses.pop(mark, None) for mark in [*self.losses] if mark in data), None)

    def count_answer(self, question):
        for marker in [*self.answers]:
            self.answers[marker] += marker in question

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()
