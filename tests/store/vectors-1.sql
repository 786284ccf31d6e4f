-- A store as vectors format 1 wrote it. It must open in every later release.
CREATE TABLE formats (name TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO formats VALUES ('vectors', 1);
CREATE TABLE vector_indexes (name TEXT PRIMARY KEY, dimensions INTEGER NOT NULL);
INSERT INTO vector_indexes VALUES ('notes', 2);
CREATE TABLE vectors (
    index_name TEXT NOT NULL, id TEXT NOT NULL, metadata TEXT NOT NULL, vector BLOB NOT NULL,
    PRIMARY KEY (index_name, id)
);
INSERT INTO vectors VALUES ('notes', 'a', '{"is":"é"}', X'0000803F00000040');
