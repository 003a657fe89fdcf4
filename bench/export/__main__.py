"""Fills the cache of models ahead of time."""

import argparse

from bench import export, options

parser = argparse.ArgumentParser("python -m bench.export", description=__doc__)
options.add_models(parser)
export.ensure(options.chosen_models(parser.parse_args()))
