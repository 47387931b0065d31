from artisan_py import DB, ServiceProvider

from app.mail import ConsoleMailer, Mailer
from app.models.note import Base


class AppServiceProvider(ServiceProvider):
    def register(self) -> None:
        self.app.singleton(Mailer, ConsoleMailer)

    def boot(self) -> None:
        # A larger application would leave this to its own migrations.
        Base.metadata.create_all(DB.engine())
