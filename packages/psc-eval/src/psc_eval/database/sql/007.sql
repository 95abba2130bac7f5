-- Schema version 7: futures. The first three tables are those that `psc resample` writes.

-- The boundaries that were resampled. `row` keeps their order. It gains a column for each label.
CREATE TABLE _futures (
    run TEXT, example TEXT, document TEXT, "group" TEXT, paragraph INTEGER, section TEXT,
    turn INTEGER, prompt TEXT, reference TEXT, written INTEGER, remaining INTEGER, actual TEXT,
    settles BOOLEAN, "row" BIGINT
);
CREATE TABLE _rollouts (
    run TEXT, example TEXT, document TEXT, condition TEXT, sample INTEGER, tokens INTEGER[],
    text TEXT, finished BOOLEAN, outcome TEXT, inserted TEXT
);
CREATE TABLE _returns (
    run TEXT, example TEXT, condition TEXT, sample INTEGER, outcome_returns BOOLEAN,
    similarity DOUBLE, content_returns BOOLEAN
);

-- These three are computed from the rollouts, and rewritten together with the estimates.
CREATE TABLE _outcome_curves (
    run TEXT, document TEXT, example TEXT, outcome TEXT, n BIGINT, count BIGINT,
    probability DOUBLE, ci_low DOUBLE, ci_high DOUBLE
);
CREATE TABLE _unit_effects (
    run TEXT, document TEXT, example TEXT, outcome TEXT, effect DOUBLE, ci_low DOUBLE,
    ci_high DOUBLE, significant BOOLEAN
);
CREATE TABLE _commitments (
    run TEXT, document TEXT, example TEXT, outcome TEXT, units INTEGER, progress DOUBLE
);

-- What `psc forecast --futures` adds. The lists are in the order of the forecast's classes.
ALTER TABLE _forecasts ADD COLUMN IF NOT EXISTS class_probabilities DOUBLE[];
ALTER TABLE _forecasts ADD COLUMN IF NOT EXISTS class_counts INTEGER[];
ALTER TABLE _forecasts ADD COLUMN IF NOT EXISTS first_counts INTEGER[];
CREATE TABLE _forced (
    run TEXT, target TEXT, example TEXT, document TEXT, "group" TEXT, written INTEGER,
    remaining INTEGER, cost INTEGER, text TEXT, outcome TEXT, confidence DOUBLE, actual TEXT
);

ALTER TABLE _steering ADD COLUMN sample INTEGER;

-- The units that could have followed each example, if the run's guesses are scored against those.
-- `place` counts them from 1 up to `units`, and `rollout` is the rollout's own `sample`.
CREATE TABLE _next_units (
    run TEXT, example TEXT, rollout INTEGER, place INTEGER, units INTEGER, text TEXT
);
ALTER TABLE _scorings ADD COLUMN against_rollouts BOOLEAN DEFAULT false;
ALTER TABLE _scorings ADD COLUMN max_rollouts INTEGER;
