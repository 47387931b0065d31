from typing import Protocol


class Mailer(Protocol):
    def send(self, subject: str) -> None: ...


class ConsoleMailer:
    def send(self, subject: str) -> None:
        print(f"  mail: {subject}")
