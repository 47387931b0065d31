from artisan_py.orm.engines import identifying  # noqa: F401  (an engine may connect long before its first dispatch)
