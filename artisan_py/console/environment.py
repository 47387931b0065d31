"""Gets the command line's process ready for the project. Under `Artisan.call` the process is the application's."""

import os

from artisan_py import runtime
from artisan_py.console.output.capture import called_in_process
from artisan_py.project import Project


def current_project() -> Project:
    app = runtime.running()
    return app.project if app else Project.find()


def prepare_process() -> None:
    """Pin the project's root for this process and its children, export `.env`, and show our warnings."""
    if called_in_process():
        return

    from artisan_py.console.output.log_handler import show_warnings
    from artisan_py.settings import Settings, export_env_file

    show_warnings()
    project = current_project()
    os.environ["ARTISAN_PROJECT"] = str(project.root)
    export_env_file(Settings.load(project))
