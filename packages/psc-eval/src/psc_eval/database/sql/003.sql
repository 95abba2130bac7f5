-- Schema version 3: forecasts. The first three tables are those that `psc forecast` writes.

-- It gains a column for each label.
CREATE TABLE _forecasts (
    run TEXT, target TEXT, reader TEXT, reads TEXT, example TEXT, document TEXT, "group" TEXT,
    paragraph INTEGER, section TEXT, prompt TEXT, reference TEXT, truth DOUBLE, forecast DOUBLE,
    ahead DOUBLE, true_class TEXT, forecast_class TEXT
);
CREATE TABLE _tuning (
    run TEXT, target TEXT, reader TEXT, features TEXT, penalty DOUBLE, loss DOUBLE, metric TEXT,
    value DOUBLE, layer BIGINT, chosen BOOLEAN
);
CREATE TABLE _steering (
    run TEXT, target TEXT, outcome TEXT, example TEXT, "group" TEXT, direction TEXT, text TEXT,
    forecast DOUBLE, value DOUBLE, finished BOOLEAN
);

-- `nearest` and `furthest` are NULL in the row of all the examples.
CREATE TABLE _forecast_metrics (
    run TEXT, target TEXT, reader TEXT, reads TEXT, metric TEXT, nearest DOUBLE, furthest DOUBLE,
    n BIGINT, groups BIGINT, value DOUBLE, ci_low DOUBLE, ci_high DOUBLE, chance DOUBLE,
    above_chance BOOLEAN
);
CREATE TABLE _forecast_gains (
    run TEXT, target TEXT, reader TEXT, other TEXT, metric TEXT, n BIGINT, difference DOUBLE,
    ci_low DOUBLE, ci_high DOUBLE
);
CREATE TABLE _steering_effects (
    run TEXT, target TEXT, outcome TEXT, direction TEXT, other TEXT, n BIGINT, mean DOUBLE,
    difference DOUBLE, ci_low DOUBLE, ci_high DOUBLE, cut_off DOUBLE
);
