-- Schema version 6: folds, opponents and findings.

-- The fold of an example whose output is cross-validated, and NULL with a single split.
ALTER TABLE _predictions ADD COLUMN fold INTEGER;
ALTER TABLE _losses ADD COLUMN fold INTEGER;
-- A label of that name, from before there were folds, is shown in its place.
ALTER TABLE _labels ADD COLUMN IF NOT EXISTS fold INTEGER;
-- An earlier forecast may have a label of one of these names, which stays. They are read as psc's
-- own columns only for a forecast whose settings record `folds`.
ALTER TABLE _forecasts ADD COLUMN IF NOT EXISTS fold INTEGER;
ALTER TABLE _forecasts ADD COLUMN IF NOT EXISTS written INTEGER;

-- Each reader of `psc contest` at each example. It gains a column for each label.
CREATE TABLE _contest (
    run TEXT, reader TEXT, example TEXT, document TEXT, "group" TEXT, fold INTEGER, loss DOUBLE,
    cosine DOUBLE, rank INTEGER, candidates INTEGER
);

-- The model whose activations an opponent reads, and its size.
ALTER TABLE _methods ADD COLUMN model TEXT;
ALTER TABLE _methods ADD COLUMN parameters BIGINT;

ALTER TABLE _estimates ADD COLUMN within TEXT;
ALTER TABLE _estimates ADD COLUMN cross_validated BOOLEAN;
ALTER TABLE _estimates ADD COLUMN detectable DOUBLE;
ALTER TABLE _estimates ADD COLUMN other_detectable DOUBLE;
ALTER TABLE _estimates ADD COLUMN headroom DOUBLE;

-- The answer to each question. It is rewritten together with the estimates.
CREATE TABLE _findings (
    run TEXT, target TEXT, question TEXT, verdict TEXT, method TEXT, control TEXT, metric TEXT,
    difference DOUBLE, ci_low DOUBLE, ci_high DOUBLE, groups BIGINT, detectable DOUBLE, reason TEXT
);

DELETE FROM _estimates;
INSERT INTO _unfinished SELECT DISTINCT run, true FROM _sources ANTI JOIN _unfinished USING (run);
