-- Schema version 2.

-- A hash of the file that a source was read from.
ALTER TABLE _sources ADD COLUMN digest TEXT;
ALTER TABLE _means ADD COLUMN groups BIGINT;

-- One row for each example of a decoder, or of a map. It gains a column for each label.
CREATE TABLE _labels (
    run TEXT, decoder TEXT, map TEXT, example TEXT, section TEXT, turn INTEGER, "group" TEXT
);
CREATE TABLE _directions (run TEXT, scorer TEXT, metric TEXT, better TEXT);
INSERT INTO _directions
SELECT DISTINCT run, scorer, metric, better FROM _scorings JOIN (VALUES
    ('fluency', 'perplexity', 'lower'), ('repetition', 'repetition', 'lower'),
    ('length', 'length', 'neither'), ('length', 'length_ratio', 'neither'),
    ('rubric', 'rubric_complexity', 'neither')
) AS declared(scorer, metric, better) USING (scorer);
CREATE TABLE _warnings (run TEXT, warning TEXT);

-- The runs whose statistics have yet to be computed: by `psc eval`, or after a migration at once.
CREATE TABLE _unfinished (run TEXT, migrated BOOLEAN);
INSERT INTO _unfinished SELECT DISTINCT run, true FROM _sources;

-- A judge's grades were read from its thinking. As failures, they are asked for again.
UPDATE _cache
SET error = 'the reply was read from its thinking',
    metrics = map(map_keys(metrics), list_transform(map_values(metrics), lambda one: NULL::DOUBLE))
WHERE regexp_matches(reply, '</?think>');
