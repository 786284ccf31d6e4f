-- A store as history format 1 wrote it. It must open in every later release.
BEGIN TRANSACTION;
CREATE TABLE formats (name TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO "formats" VALUES('history',1);
CREATE TABLE runs (
            position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, client TEXT NOT NULL, node TEXT NOT NULL,
            status TEXT NOT NULL, ended INTEGER NOT NULL, started_at TEXT NOT NULL, record BLOB NOT NULL
        );
INSERT INTO "runs" VALUES(1,'ended','ada','echo','completed',1,'2026-12-25T20:29:23.100450+00:00',CAST('{"run_id":"ended","node":"echo","status":"completed","env":"default","input":{"text":"Zoë"},"output":{"result":"Zoë"},"error":null,"error_code":null,"steps":[{"id":"echo","node":"echo","path":"echo","status":"completed","started_at":"2026-12-25T20:29:23.101171Z","duration_ms":0.025,"input":{"text":"Zoë"},"output":{"result":"Zoë"}}],"started_at":"2026-12-25T20:29:23.100450Z","ended_at":"2026-12-25T20:29:23.101221Z","duration_ms":0.761,"input_tokens":0,"output_tokens":0,"first_chunk_ms":{}}' AS BLOB));
INSERT INTO "runs" VALUES(3,'going','ada','work','running',0,'2026-12-25T20:29:23.105232+00:00',CAST('{"run_id":"going","node":"work","status":"running","env":"default","input":{"seconds":999},"output":null,"error":null,"error_code":null,"steps":[{"id":"work","node":"work","path":"work","status":"running","started_at":"2026-12-25T20:29:23.105578Z","input":{"seconds":999}}],"started_at":"2026-12-25T20:29:23.105232Z","ended_at":null,"duration_ms":null,"input_tokens":0,"output_tokens":0,"first_chunk_ms":{}}' AS BLOB));
CREATE INDEX runs_by_end ON runs (ended, position);
CREATE INDEX runs_by_start ON runs (started_at);
COMMIT;
