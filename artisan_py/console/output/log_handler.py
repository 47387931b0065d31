"""Shows the library's warnings on the terminal, unless the application's own logging already does."""

import logging

from artisan_py.console.output import terminal
from artisan_py.console.output.tracebacks import print_traceback


def show_warnings() -> None:
    logging.getLogger("artisan_py").addHandler(_handler)


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if self._shown_elsewhere(record):
            return
        try:
            if record.levelno >= logging.ERROR:
                terminal.error(record.getMessage())
            else:
                terminal.warn(record.getMessage(), stderr=True)
            if record.exc_info and record.exc_info[1]:
                print_traceback(record.exc_info[1])
        except Exception:
            self.handleError(record)

    def _shown_elsewhere(self, record: logging.LogRecord) -> bool:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            for handler in logger.handlers:
                silent = handler is self or isinstance(handler, logging.FileHandler | logging.NullHandler)
                if not silent and record.levelno >= handler.level:
                    return True
            logger = logger.parent if logger.propagate else None
        return False


_handler = _TerminalHandler(logging.WARNING)
