import pytest


@pytest.mark.parametrize(
    ("line", "ours"),
    [
        ("queue:table", "`artisan-py migrate` makes"),
        ("event:clear", "Nothing is cached"),
        ("event:generate", "make:listener"),
        ("horizon", "queue:work --processes"),
        ("horizon:install", "queue:dashboard"),
        ("make:model Note", "SQLAlchemy"),
        ("queue:work --daemon", "runs until it is stopped"),
        ("queue:listen --delay=3", "`--backoff`"),
        ("make:job Ship --sync", "dispatch_sync"),
        ("migrate --env=testing", "no named environments"),
        ("--env=testing migrate", "no named environments"),
    ],
)
def test_laravels_commands_and_flags_say_what_to_do_here(console, line, ours):
    result = console.run(*line.split())
    assert result.code == 1
    assert ours in " ".join(result.err.split())
    assert "Did you mean" not in result.err


def test_the_project_may_define_such_a_command(console):
    console.write("app/commands/horizon.py", "def main():\n    print('mine')\n")
    assert console.run("horizon").out == "mine\n"
