"""`python -m bench.export.worker MODULE NAME...` runs recipes, in the environment that has them."""

import importlib
import sys

from bench import store


def main(module: str, *names: str) -> None:
    recipes = importlib.import_module(f"bench.export.{module}").RECIPES
    store.MODELS.mkdir(parents=True, exist_ok=True)
    for name in names:
        print(f"Exporting {name}", flush=True)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(0)
        cases = recipes[name](store.model_path(name))
        for case in sorted(cases, reverse=True):  # "" comes last: it marks the export as done.
            store.save_inputs(name, cases[case], case)


if __name__ == "__main__":
    main(*sys.argv[1:])
