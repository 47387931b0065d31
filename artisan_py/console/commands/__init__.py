"""The built-in commands. Each module here that has `commands = typer.Typer()` is found by itself.

Listing the commands imports all of these modules, so they import anything heavy inside their functions.
"""
