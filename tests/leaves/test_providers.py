import pytest

from artisan_py import DiscoveryError, Event, ServiceProvider

pytestmark = pytest.mark.only("sqlite")


def test_every_provider_registers_before_any_boots_and_their_listeners_come_first(project, boot):
    project.write("app/mail.py", "class Mailer:\n    name = 'unbound'\n")
    project.write(
        "app/providers/a.py",
        """
        from artisan_py import Event, ServiceProvider
        from app.mail import Mailer

        class First(ServiceProvider):
            def boot(self, mailer: Mailer):
                Event.listen(Mailer, lambda event: mailer.name)
        """,
    )
    project.write(
        "app/providers/b.py",
        """
        from artisan_py import ServiceProvider
        from app.mail import Mailer

        class Second(ServiceProvider):
            def register(self):
                self.app.singleton(Mailer, type("Bound", (Mailer,), {"name": "bound"}))
        """,
    )
    project.write("app/listeners/a.py", "from app.mail import Mailer\ndef handle(event: Mailer): return 'discovered'")
    app = boot()
    assert Event.dispatch(app.project.load("app.mail:Mailer", "the test")()) == ["bound", "discovered"]


def test_an_async_boot_is_refused_not_dropped(boot):
    class Slow(ServiceProvider):
        async def boot(self):
            pass

    with pytest.raises(DiscoveryError, match="Slow is async"):
        boot(providers=[Slow])
