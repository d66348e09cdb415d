"""Files in and out: read vectors from ordinary files, fill an index from them, export it again."""

from hashdb.ingestion.building import build_from_files, train_from_files
from hashdb.ingestion.dataset import Dataset, read_files
from hashdb.ingestion.exporting import ExportReport, export
from hashdb.ingestion.kinds import Kinds
from hashdb.ingestion.loading import IngestReport, ingest
from hashdb.ingestion.options import ReadOptions
from hashdb.ingestion.source import Batch
from hashdb.ingestion.table import InputError
from hashdb.ingestion.updating import update_from_files

__all__ = [
    "Batch",
    "Dataset",
    "ExportReport",
    "IngestReport",
    "InputError",
    "Kinds",
    "ReadOptions",
    "build_from_files",
    "export",
    "ingest",
    "read_files",
    "train_from_files",
    "update_from_files",
]
