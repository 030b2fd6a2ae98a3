-- A file in the first schema, whose clock went back between its two promotions.
PRAGMA application_id = 1096045902;
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE promotions (
	id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	trial_id INTEGER NOT NULL,
	seconds FLOAT NOT NULL,
	default_seconds FLOAT,
	created TEXT NOT NULL,
	PRIMARY KEY (id),
	FOREIGN KEY(task_id) REFERENCES tasks (id),
	FOREIGN KEY(trial_id) REFERENCES trials (id)
);
INSERT INTO "promotions" VALUES(1,1,1,1.0,1.0,'2026-12-25T19:49:20.745819+00:00');
INSERT INTO "promotions" VALUES(2,1,2,0.5,1.0,'2025-12-25T19:49:20.754097+00:00');
CREATE TABLE tasks (
	id INTEGER NOT NULL,
	workload TEXT NOT NULL,
	target TEXT NOT NULL,
	cache TEXT NOT NULL,
	template TEXT NOT NULL,
	version INTEGER NOT NULL,
	PRIMARY KEY (id),
	CONSTRAINT one_task UNIQUE (target, workload, cache, template, version)
);
INSERT INTO "tasks" VALUES(1,'argmax(f32[20,300], axis=1)','cpu:Some CPU (1.1):avx2:threads=2','warm','reduction',1);
CREATE TABLE trials (
	id INTEGER NOT NULL,
	task_id INTEGER NOT NULL,
	config TEXT NOT NULL,
	status TEXT NOT NULL,
	seconds FLOAT,
	spread FLOAT,
	reason TEXT,
	features TEXT NOT NULL,
	code TEXT,
	contested BOOLEAN NOT NULL,
	drift FLOAT NOT NULL,
	created TEXT NOT NULL,
	PRIMARY KEY (id),
	CONSTRAINT one_trial UNIQUE (task_id, config),
	FOREIGN KEY(task_id) REFERENCES tasks (id)
);
INSERT INTO "trials" VALUES(1,1,'{"rows": 1}','ok',1.0,0.01,NULL,'{"rows": 1.0}','c1',0,1.0,'2026-12-25T19:49:20.730615+00:00');
INSERT INTO "trials" VALUES(2,1,'{"rows": 2}','ok',0.5,0.01,NULL,'{"rows": 2.0}','c2',0,1.0,'2026-12-25T19:49:20.749140+00:00');
CREATE INDEX ix_promotions_task_id ON promotions (task_id);
COMMIT;
