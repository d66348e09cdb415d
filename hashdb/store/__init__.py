"""The file format and its transactions. The only importer of lmdb. See docs/format.md."""
