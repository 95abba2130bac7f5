-- Schema version 1. Never edit a released file: add the next number, which alters these tables.
-- The tables are private. Users read the views in views.sql.

CREATE TABLE _sources (
    run TEXT, name TEXT, kind TEXT, file TEXT, settings JSON, packages JSON, added TIMESTAMP
);
CREATE TABLE _predictions (
    run TEXT, example TEXT, decoder TEXT, text TEXT, reference TEXT, document TEXT, sample INTEGER,
    skipped TEXT, condition TEXT, x DOUBLE, paragraph INTEGER, repeats BOOLEAN, method TEXT,
    reads TEXT, shuffle TEXT, kind TEXT, content TEXT
);
CREATE TABLE _losses (
    run TEXT, map TEXT, example TEXT, document TEXT, split TEXT, loss DOUBLE, cosine DOUBLE,
    rank INTEGER, candidates INTEGER
);

-- Which scorer, with which settings, a decoder was scored by. `key` stands for those settings.
CREATE TABLE _scorings (run TEXT, decoder TEXT, scorer TEXT, key TEXT, settings JSON, packages JSON);

-- The cache. `content` is a hash of a guess and its reference.
CREATE TABLE _cache (
    key TEXT, content TEXT, metrics MAP(TEXT, DOUBLE), error TEXT, reply TEXT,
    input_tokens BIGINT, output_tokens BIGINT
);

-- What SQL cannot compute. `psc eval` rewrites a run's rows whenever it has added to the run.
CREATE TABLE _means (
    run TEXT, part TEXT, statistic TEXT, decoder TEXT, metric TEXT, condition TEXT, x DOUBLE,
    n BIGINT, documents BIGINT, left_out BIGINT, failed BIGINT, mean DOUBLE, std DOUBLE,
    median DOUBLE, ci_low DOUBLE, ci_high DOUBLE
);
CREATE TABLE _differences (
    run TEXT, decoder TEXT, other TEXT, metric TEXT, condition TEXT, x DOUBLE, n BIGINT,
    left_out BIGINT, difference DOUBLE, ci_low DOUBLE, ci_high DOUBLE
);
CREATE TABLE _cheat_tokens (
    run TEXT, decoder TEXT, metric TEXT, n BIGINT, tokens DOUBLE, ci_low DOUBLE, ci_high DOUBLE,
    off_curve TEXT
);
CREATE TABLE _correlations (
    run TEXT, decoder TEXT, metric TEXT, other_decoder TEXT, other_metric TEXT, n BIGINT, tau DOUBLE
);
CREATE TABLE _map_means (
    run TEXT, map TEXT, split TEXT, n BIGINT, loss DOUBLE, ci_low DOUBLE, ci_high DOUBLE
);
