import sys
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command("tinker")
def tinker(
    execute: Annotated[str | None, typer.Option("--execute", help="Run this code as a script, and exit.")] = None,
) -> None:
    """Run Python with the project booted, at a prompt or as a script."""
    from artisan_py import runtime
    from artisan_py.console.catalog import PROGRAM, UsageError, version
    from artisan_py.console.loading import loading_libraries
    from artisan_py.console.output.capture import called_in_process, including_print
    from artisan_py.console.output.tracebacks import print_traceback
    from artisan_py.console.tinker import main_module, run_prompt, run_script

    if execute is None and called_in_process():
        raise UsageError("Under Artisan.call, tinker needs --execute.")
    if execute is None and not sys.stdin.isatty() and not (execute := sys.stdin.read()):
        raise UsageError("There is no code to run, and no prompt to type it at. Pass --execute, or pipe a script in.")
    with loading_libraries():
        import artisan_py.application  # noqa: F401
    app = runtime.application()
    with app.surroundings(), main_module(app.project) as module:
        if execute is None:
            run_prompt(module, f"{PROGRAM} {version()} in {app.project.root}. Ctrl-D exits.")
            return
        try:
            with including_print():
                run_script(execute, module)
        except Exception as error:
            if called_in_process() or isinstance(error, BrokenPipeError):
                raise
            # Also for an ArtisanError: in a script, the line that caused it matters.
            sys.stdout.flush()
            print_traceback(error)
            raise typer.Exit(1) from None
