"""Prints the lowest declared version of each of the product's dependencies, as constraints for pip."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement


def floors():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines]
    for requirement in map(Requirement, project["dependencies"] + extras):
        if not requirement.marker or requirement.marker.evaluate():
            lowest = [one.version for one in requirement.specifier if one.operator == ">="]
            assert lowest, f"{requirement} has no lowest version."
            yield f"{requirement.name}=={lowest[0]}"


if __name__ == "__main__":
    print(*floors(), sep="\n")
