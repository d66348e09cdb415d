"""The hashdb command. Each subcommand parses, calls the public API and prints.

These modules import NumPy and the index inside the commands, so that `--help` is quick.
"""

import click

from hashdb import __version__
from hashdb.cli import demo, filling, inspecting, listing, pruning, searching, upkeep
from hashdb.cli.failures import Group

_SECTIONS = {
    "Fill an index": [filling.build, filling.train, filling.create, filling.ingest],
    "Find rows": [searching.search, searching.classify, listing.get, listing.duplicates],
    "Look at an index": [inspecting.info, inspecting.evaluate, inspecting.report, upkeep.check],
    "Change an index": [
        filling.update,
        upkeep.delete,
        pruning.prune,
        filling.reencode,
        upkeep.optimize,
        upkeep.vacuum,
    ],
    "Copy an index": [upkeep.backup, upkeep.export],
    "Get started": [demo.demo, upkeep.warmup],
}


class _Sections(Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:10}", c.get_short_help_str(70)) for c in commands])


@click.group(
    "hashdb",
    cls=_Sections,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="hashdb")
def main() -> None:
    """Similarity search on disk: true nearest neighbours, or with labels the same class first.

    \b
      hashdb build notes.hdb embeddings.npy --metric cosine
      hashdb build shop.hdb items.parquet --id-column sku --label-column kind
      hashdb search shop.hdb queries.npy -k 10 --where 'price<50'
    """
