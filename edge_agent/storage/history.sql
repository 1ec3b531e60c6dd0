CREATE TABLE entries (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    time REAL NOT NULL,
    entry BLOB NOT NULL,        -- JSON: the result as it now stands
    before BLOB,                -- the same before a person's answer, while there is one
    stake REAL NOT NULL,        -- what the right answer should save; 0 once the server has given it
    waits INTEGER NOT NULL,
    waits_since REAL,           -- for a camera's frame, when it was stored
    visit INTEGER,              -- set if the entry stands for a visit that began about `time`
    visit_end REAL,             -- infinite while that visit lasts
    correction INTEGER,         -- rises with each correction or undo
    untold BLOB                 -- JSON: the result as last announced, until the agent has caught up
);
CREATE INDEX by_id ON entries (id, time);
CREATE INDEX by_eviction ON entries (waits, before IS NOT NULL, number);
CREATE INDEX waiting ON entries (stake DESC) WHERE waits;
CREATE INDEX waiting_by_time ON entries (time) WHERE waits;
CREATE INDEX doubtful ON entries (stake) WHERE stake > 0 AND before IS NULL;
CREATE INDEX visits ON entries (number) WHERE visit_end IS NOT NULL;
CREATE INDEX visits_by_end ON entries (visit_end) WHERE visit_end IS NOT NULL;
CREATE INDEX untold ON entries (correction) WHERE untold IS NOT NULL;
CREATE INDEX corrections ON entries (correction) WHERE correction IS NOT NULL;

-- Apart from the entries, so that changing an answer does not write its picture again.
CREATE TABLE samples (number INTEGER PRIMARY KEY, features BLOB, content BLOB);

CREATE TABLE unsent (output TEXT, event BLOB, picture BLOB, UNIQUE (output, event));

CREATE TABLE totals (
    waiting INTEGER, answered_late INTEGER, late_cost REAL, dropped INTEGER, task BLOB
);
INSERT INTO totals VALUES (0, 0, 0, 0, NULL);

CREATE TRIGGER added AFTER INSERT ON entries WHEN new.waits BEGIN
    UPDATE totals SET waiting = waiting + 1;
END;
CREATE TRIGGER changed AFTER UPDATE OF waits ON entries BEGIN
    UPDATE totals SET waiting = waiting + new.waits - old.waits;
END;
CREATE TRIGGER evicted AFTER DELETE ON entries BEGIN
    UPDATE totals SET waiting = waiting - 1, dropped = dropped + 1 WHERE old.waits;
    DELETE FROM samples WHERE number = old.number;
END
