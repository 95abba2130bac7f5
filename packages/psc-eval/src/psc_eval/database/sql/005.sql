-- Schema version 5: methods with their roles, and one table of estimates and contrasts.

-- The `methods` in the header of the source's file. NULL if it records none.
ALTER TABLE _sources ADD COLUMN methods JSON;

-- Each decoder, map, reader and push. `kind` is `decoder`, `map`, `forecast` or `steering`, and only
-- the last two have a `target`. This table and the next are rewritten when the sources change.
CREATE TABLE _methods (
    run TEXT, kind TEXT, target TEXT, name TEXT, role TEXT, description TEXT, family TEXT,
    reads TEXT, shuffle TEXT, true_tokens INTEGER
);
CREATE TABLE _controls (run TEXT, kind TEXT, target TEXT, method TEXT, control TEXT);

-- Its columns are the fields of `Estimate` in statistics/estimate.py, which explains them.
CREATE TABLE _estimates (
    run TEXT, kind TEXT, statistic TEXT, target TEXT, method TEXT, other TEXT, other_run TEXT,
    metric TEXT, other_metric TEXT, lower_is_better BOOLEAN, part TEXT, condition TEXT, x DOUBLE,
    nearest DOUBLE, furthest DOUBLE, value DOUBLE, ci_low DOUBLE, ci_high DOUBLE, n BIGINT,
    groups BIGINT, effective_groups BIGINT, documents BIGINT, left_out BIGINT, failed BIGINT,
    std DOUBLE, median DOUBLE, chance DOUBLE, above_chance BOOLEAN, off_curve TEXT
);

-- All that these held is computed again, from the scores, losses and forecasts.
DROP TABLE _means;
DROP TABLE _differences;
DROP TABLE _run_differences;
DROP TABLE _cheat_tokens;
DROP TABLE _correlations;
DROP TABLE _map_means;
DROP TABLE _forecast_metrics;
DROP TABLE _forecast_gains;
DROP TABLE _steering_effects;
INSERT INTO _unfinished SELECT DISTINCT run, true FROM _sources ANTI JOIN _unfinished USING (run);
