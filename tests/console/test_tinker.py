def test_an_indented_block_prints_only_what_it_prints(console):
    script = """
        @dataclass
        class CategoryCreated(Dispatchable):
            name: str
        trace = []
        Event.listen(CategoryCreated, lambda e: trace.append(f"log: {e.name}"))
        Event.listen(CategoryCreated, lambda e: trace.append(f"cache: {e.name}"))
        CategoryCreated.dispatch("Research")
        print("\\n".join(trace))
    """
    result = console.run("tinker", "--execute", script)
    assert (result.code, result.out, result.err) == (0, "log: Research\ncache: Research\n", "")


def test_a_script_is_a_real_main_module(console):
    script = """
        import pickle, typing
        class Inner: ...
        @dataclass
        class Outer:
            inner: "Inner"
        print(__name__, typing.get_type_hints(Outer)["inner"] is type(pickle.loads(pickle.dumps(Inner()))))
    """
    assert console.run("tinker", "--execute", script).out == "__main__ True\n"


def test_the_projects_names_are_in_scope_even_beside_a_broken_module(console):
    console.write("app/models.py", "class Note: ...")
    console.run("make:job", "Mail/Send")
    console.write("app/jobs/broken.py", "import missing")
    result = console.run("tinker", "--execute", "print(Note.__module__, Send.__module__)")
    assert result.out == "app.models app.jobs.mail.send\n"
    assert "app/jobs/broken.py" in result.err


def test_an_exception_shows_the_users_lines_and_none_of_ours(console):
    result = console.run("tinker", "--execute", "Event.listen('paid', lambda *_: 1 / 0)\nEvent.dispatch('paid')")
    assert result.code == 1
    assert "Event.dispatch('paid')" in result.err and "ZeroDivisionError" in result.err
    assert "artisan_py" not in result.err


def test_a_syntax_error_shows_its_line(console):
    result = console.run("tinker", "--execute", "print(1 +)")
    assert result.code == 1 and "print(1 +)" in result.err and "artisan_py" not in result.err


def test_standard_input_is_a_script_and_its_exit_code_passes(console):
    result = console.spawn("tinker", stdin="\ufeff  print(1)\r\n\r\n  raise SystemExit(7)\r\n")
    assert (result.code, result.out, result.err) == (7, "1\n", "")
