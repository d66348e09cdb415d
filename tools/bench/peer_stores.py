"""hashdb, sqlite-vec and LanceDB behind one small interface: text ids, a code, an int column.

Every write is committed. A search returns the ids and distances of the ten nearest rows whose
`lot` is below a bound, or of any rows.
"""

import apsw
import lancedb
import pyarrow as pa
import sqlite_vec

from hashdb import HashIndex


class HashDB:
    name = "hashdb"

    def __init__(self, path):
        self.index = HashIndex.create(path, n_bits=64)

    def add(self, ids, codes, lots):
        self.index.add(codes=codes, ids=ids, metadata={"lot": lots})

    def upsert(self, ids, codes, lots):
        self.index.upsert(codes=codes, ids=ids, metadata={"lot": lots})

    def tune(self):
        path = self.index.path
        self.index.close()
        self.index = HashIndex.open(path)

    def search(self, code, below):
        hits = self.index.search(codes=code, where=below and {"lot": {"$lt": below}})
        return hits.ids, hits.distances


class SqliteVec:
    name = "sqlite-vec"

    def __init__(self, path):
        path.mkdir()
        self.db = apsw.Connection(str(path / "data.db"))
        self.db.enable_load_extension(True)
        self.db.load_extension(sqlite_vec.loadable_path())
        self.db.pragma("journal_mode", "wal")
        self.db.pragma("synchronous", "full")
        self.db.pragma("cache_size", -1_000_000)
        self.db.pragma("mmap_size", 1 << 30)
        self.db.execute(
            "create virtual table items using vec0(id text primary key, code bit[64], lot integer)"
        )

    def add(self, ids, codes, lots, replace=False):
        rows = zip(ids.tolist(), codes.view("V8")[:, 0].tolist(), lots.tolist(), strict=True)
        with self.db:
            if replace:  # vec0 tables have no upsert
                self.db.executemany("delete from items where id = ?", zip(ids.tolist()))
            self.db.executemany("insert into items values (?, vec_bit(?), ?)", rows)

    def upsert(self, ids, codes, lots):
        self.add(ids, codes, lots, replace=True)

    def tune(self):
        self.db.pragma("wal_checkpoint", "truncate")

    def search(self, code, below):
        query = "select id, distance from items where code match vec_bit(:code) and k = 10"
        query += " and lot < :below" if below else ""
        found = self.db.execute(query, {"code": code.tobytes(), "below": below})
        return tuple(zip(*found, strict=True))


class LanceDB:
    name = "LanceDB"
    schema = pa.schema({"id": pa.string(), "code": pa.list_(pa.uint8(), 8), "lot": pa.int64()})

    def __init__(self, path):
        self.table = lancedb.connect(path).create_table("items", schema=self.schema)

    def _rows(self, ids, codes, lots):
        lists = pa.FixedSizeListArray.from_arrays(codes.ravel(), 8)
        return pa.table([ids, lists, lots], schema=self.schema)

    def add(self, ids, codes, lots):
        self.table.add(self._rows(ids, codes, lots))

    def upsert(self, ids, codes, lots):
        merge = self.table.merge_insert("id").when_matched_update_all()
        merge.when_not_matched_insert_all().execute(self._rows(ids, codes, lots))

    def tune(self):
        self.table.optimize()

    def add_indexes(self):
        self.table.create_scalar_index("id")
        self.table.create_scalar_index("lot")

    def search(self, code, below):
        query = self.table.search(code).distance_type("hamming").select(["id", "_distance"])
        if below:
            query = query.where(f"lot < {below}", prefilter=True)
        found = query.limit(10).to_arrow()
        return found["id"], found["_distance"].to_numpy()
