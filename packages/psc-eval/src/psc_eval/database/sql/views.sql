-- The SQL interface. docs/sql.md lists these views with the comment that stands above each.

-- The answer to each question: `yes`, `not_shown`, or `withheld` for a `reason`. Decoders have no `target`.
CREATE OR REPLACE VIEW findings AS
SELECT run, target, question, verdict, method, control, metric, difference, ci_low, ci_high, groups,
    detectable, reason
FROM _findings;

-- The labels, among which `fold` is the example's fold unless it is a label of the user's.
CREATE OR REPLACE VIEW _decoder_labels AS
SELECT labels.* REPLACE (coalesce(labels.fold, cast_to_type(folds.fold, labels.fold)) AS fold)
FROM _labels labels
LEFT JOIN (SELECT run, decoder, example, max(fold) AS fold FROM _predictions GROUP BY ALL) folds
    USING (run, decoder, example);

-- Every guess, skipped ones too. `kind` is `first`, `heading` or `body`. Your labels come last.
CREATE OR REPLACE VIEW predictions AS
SELECT example, decoder, text, reference, document, sample, skipped, condition, x, paragraph, kind,
    repeats, run, coalesce(labels.fold, cast_to_type(_predictions.fold, labels.fold)) AS fold,
    labels.* EXCLUDE (run, decoder, map, example, fold)
FROM _predictions LEFT JOIN _labels labels USING (run, decoder, example);

-- The whole text of each tested document, as the model read it.
CREATE OR REPLACE VIEW transcripts AS SELECT document, text, run FROM _transcripts;

-- Each decoder, map, forecast's reader and steering's push, with its `role` in the comparison.
CREATE OR REPLACE VIEW methods AS
SELECT kind, target, name, role, description, run, model, parameters, training_examples
FROM _methods;

-- Each method beside each of its controls. `role` is the control's.
CREATE OR REPLACE VIEW controls AS
SELECT pair.kind, pair.target, pair.method, pair.control, described.role, pair.run
FROM _controls pair
JOIN _methods described
    ON (described.run, described.kind, described.name) = (pair.run, pair.kind, pair.control)
    AND described.target IS NOT DISTINCT FROM pair.target;

-- Each decoder of a run: what it declared that it reads, a cheat's `k`, and a shuffle's `original`.
CREATE OR REPLACE VIEW decoders AS
WITH declared AS (
    SELECT run, decoder, max(method) AS method, max(reads) AS reads, max(shuffle) AS shuffle,
        count(DISTINCT example) FILTER (skipped IS NULL) AS answered,
        count(DISTINCT example) FILTER (skipped IS NOT NULL) AS skipped
    FROM _predictions
    GROUP BY run, decoder
), cheats AS (
    SELECT run, name AS decoder, true_tokens AS k FROM _methods WHERE kind = 'decoder'
), originals AS (
    SELECT run, control AS decoder, method AS original
    FROM controls WHERE kind = 'decoder' AND role = 'shuffled'
)
SELECT decoder, method, reads, shuffle, answered, skipped, run, k, original
FROM declared LEFT JOIN cheats USING (run, decoder) LEFT JOIN originals USING (run, decoder);

-- The settings and package versions behind each decoder, map and scorer.
CREATE OR REPLACE VIEW settings AS
SELECT kind, name, settings, packages, file, run FROM _sources
UNION ALL
SELECT DISTINCT 'scorer', scorer, settings, packages, NULL, run FROM _scorings;

-- A run is a named set of predictions on one store, scored `against` the `reference` or `rollouts`.
CREATE OR REPLACE VIEW runs AS
SELECT run, max(settings ->> '$.model.name') AS model,
    max(settings ->> '$.model.revision') AS revision, max(settings ->> '$.store') AS store,
    count(DISTINCT name) FILTER (kind = 'decoder') AS decoders, min(added) AS created,
    max(TRY_CAST(settings ->> '$.parameters' AS BIGINT)) AS parameters,
    if(run IN (SELECT run FROM _next_units), 'rollouts', 'reference') AS against
FROM _sources
GROUP BY run;

-- Each guess beside each text that a scorer compares it with: its reference, or else rollouts.
-- The ceiling's sample 0 is the last rollout, its sample 1 the one before, and so on.
CREATE OR REPLACE VIEW _pairs AS
SELECT run, example, decoder, document, sample, condition, x, scorer, key, NULL::INTEGER AS rollout,
    text, reference, content
FROM _predictions JOIN _scorings USING (run, decoder)
WHERE skipped IS NULL AND NOT against_rollouts
UNION ALL
SELECT run, example, decoder, document, sample, condition, x, scorer, key, rollout, guess.text,
    unit.text, md5(length(guess.text) || ':' || guess.text || unit.text)
FROM _predictions guess JOIN _scorings USING (run, decoder) JOIN _next_units unit USING (run, example)
WHERE skipped IS NULL AND against_rollouts AND place <= coalesce(max_rollouts, units)
    AND (
        decoder <> 'another-rollout'
        OR (place <> units - sample AND (max_rollouts IS NULL OR sample = 0))
    );

CREATE OR REPLACE VIEW _pair_scores AS
SELECT example, decoder, unnest(map_keys(metrics)) AS metric, unnest(map_values(metrics)) AS value,
    document, sample, condition, x, scorer, error, run, rollout
FROM _pairs JOIN _cache USING (key, content);

CREATE OR REPLACE VIEW _scores AS
SELECT * EXCLUDE (rollout) FROM _pair_scores WHERE rollout IS NULL
UNION ALL
SELECT example, decoder, metric,
    coalesce(avg(value) FILTER (value <> -1 OR NOT starts_with(metric, 'rubric_')), max(value)),
    document, sample, condition, x, scorer, if(count(value) = 0, max(error), NULL), run
FROM _pair_scores WHERE rollout IS NOT NULL
GROUP BY run, example, decoder, metric, document, sample, condition, x, scorer;

-- With `--futures`, each guess against each `rollout`. The other views have the mean of these.
CREATE OR REPLACE VIEW rollout_scores AS
SELECT example, decoder, sample, rollout, metric, value, scorer, error, run
FROM _pair_scores WHERE rollout IS NOT NULL;

-- One value for each guess and metric. A failure is NULL, with its `error`. Your labels come last.
CREATE OR REPLACE VIEW scores AS
SELECT scored.*, labels.* EXCLUDE (run, decoder, map, example)
FROM _scores scored LEFT JOIN _decoder_labels labels USING (run, decoder, example);

-- Which way each metric is `better`: `higher`, `lower` or `neither`.
CREATE OR REPLACE VIEW metrics AS
SELECT metric, scorer, coalesce(better, 'higher') AS better, run
FROM (
    SELECT DISTINCT run, scorer, metric
    FROM _scorings JOIN (SELECT DISTINCT key, unnest(map_keys(metrics)) AS metric FROM _cache) USING (key)
) LEFT JOIN _directions USING (run, scorer, metric);

-- What should be known before a run's numbers are published.
CREATE OR REPLACE VIEW warnings AS
SELECT warning, run FROM _warnings
UNION ALL
SELECT 'Its evaluation has not finished, so it has no statistics. Run `psc eval` again.', run
FROM _unfinished WHERE NOT migrated;

-- The judge's raw replies, with the tokens that they cost.
CREATE OR REPLACE VIEW judgements AS
SELECT example, decoder, sample, condition, x, scorer, reply, error, input_tokens, output_tokens, run,
    rollout
FROM _pairs JOIN _cache USING (key, content)
WHERE reply IS NOT NULL OR error IS NOT NULL;

CREATE OR REPLACE VIEW _example_scores AS
SELECT example, decoder, metric, avg(counted) AS value,
    if(better = 'lower', min(counted), max(counted)) AS best,
    count(*) AS samples, count(*) FILTER (value IS NULL) AS failed, condition, x, run
FROM (SELECT *, if(starts_with(metric, 'rubric_'), nullif(value, -1), value) AS counted FROM _scores)
LEFT JOIN _directions USING (run, scorer, metric)
GROUP BY run, decoder, metric, better, condition, x, example;

-- The mean and the best of an example's samples. A rubric's -1 is left out. Your labels come last.
CREATE OR REPLACE VIEW example_scores AS
SELECT scored.*, labels.* EXCLUDE (run, decoder, map, example)
FROM _example_scores scored LEFT JOIN _decoder_labels labels USING (run, decoder, example);

CREATE OR REPLACE VIEW _asked AS
SELECT run, condition, x, example, decoder, skipped, role
FROM _predictions
JOIN (SELECT run, name AS decoder, role FROM _methods WHERE kind = 'decoder') USING (run, decoder);

-- The examples that every decoder was given, apart from shuffles and smaller fits. They are those of `summary`.
CREATE OR REPLACE VIEW compared_examples AS
SELECT example, condition, x, run
FROM (
    SELECT *, count(DISTINCT decoder) OVER (PARTITION BY run, condition, x) AS compared
    FROM _asked WHERE role NOT IN ('shuffled', 'smaller')
)
GROUP BY run, condition, x, example, compared
HAVING count(DISTINCT decoder) = compared;

-- The examples that every decoder of the run answered, apart from smaller fits.
CREATE OR REPLACE VIEW shared_examples AS
SELECT example, condition, x, run
FROM (
    SELECT *, count(DISTINCT decoder) OVER (PARTITION BY run, condition, x) AS compared
    FROM _asked WHERE role <> 'smaller'
)
WHERE skipped IS NULL
GROUP BY run, condition, x, example, compared
HAVING count(DISTINCT decoder) = compared;

-- The views below are cuts of `_estimates`. These three give them its rows in their own words.

CREATE OR REPLACE VIEW _decoder_means AS
SELECT * RENAME (method AS decoder, value AS mean) FROM _estimates
WHERE kind = 'decoder' AND statistic IN ('mean', 'best');

CREATE OR REPLACE VIEW _reader_metrics AS
SELECT estimate.* RENAME (method AS reader), described.reads
FROM _estimates estimate
JOIN _methods described
    ON (described.run, described.kind, described.target, described.name)
    = (estimate.run, estimate.kind, estimate.target, estimate.method)
WHERE estimate.kind = 'forecast' AND statistic = 'value' AND part IS DISTINCT FROM 'alone';

-- A contrast is stored in one direction, and this view has it in both.
CREATE OR REPLACE VIEW _contrasts AS
FROM _estimates WHERE statistic = 'difference'
UNION ALL
SELECT * REPLACE (
    other AS method, method AS other, -value AS value, -ci_high AS ci_low, -ci_low AS ci_high,
    other_detectable AS detectable, detectable AS other_detectable, headroom - value AS headroom,
    coalesce(other_run, run) AS run, if(other_run IS NULL, NULL, run) AS other_run
)
FROM _estimates WHERE statistic = 'difference' AND kind <> 'steering';

-- Means with 95% intervals. A decoder that skips examples has a smaller `n`, and `failed` counts NULLs.
CREATE OR REPLACE VIEW summary AS
SELECT decoder, metric, n, mean, std, ci_low, ci_high, median, documents, left_out, failed, reads,
    condition, x, run, groups
FROM _decoder_means JOIN decoders USING (run, decoder)
WHERE part = 'all' AND statistic = 'mean';

-- The same on only the examples that no decoder skipped, apart from a shuffle. Compare cheats here.
CREATE OR REPLACE VIEW shared_summary AS
SELECT decoder, metric, n, mean, std, ci_low, ci_high, median, documents, left_out, failed, reads,
    condition, x, run, groups
FROM _decoder_means JOIN decoders USING (run, decoder)
WHERE part = 'shared';

-- Means by `part`: `first`, `heading`, `body`, and `not_repeated`.
CREATE OR REPLACE VIEW breakdowns AS
SELECT part, decoder, metric, n, mean, std, ci_low, ci_high, left_out, run
FROM _decoder_means
WHERE part NOT IN ('all', 'shared', 'training');

-- A probe's curves. `statistic` is the `mean` or the `best` of each example's samples.
CREATE OR REPLACE VIEW curves AS
SELECT decoder, metric, condition, coalesce(x, 0) AS x, statistic, n, mean, ci_low, ci_high, run
FROM _decoder_means
WHERE x IS NOT NULL OR condition IS NOT NULL;

-- `decoder` minus `other`, paired on the examples that those two answered.
CREATE OR REPLACE VIEW comparisons AS
SELECT method AS decoder, other, metric, n, value AS difference, ci_low, ci_high, left_out,
    condition, x, run
FROM _contrasts
WHERE kind = 'decoder' AND other_run IS NULL AND part IS NULL;

-- `decoder` minus `other`, one of them `previous` or the largest cheat, in a `part`: `all`, `body`, `body_after_body`, `not_repeated` or `body_not_repeated`.
CREATE OR REPLACE VIEW breakdown_comparisons AS
WITH paired AS (
    FROM _contrasts
    WHERE kind = 'decoder' AND other_run IS NULL AND x IS NULL AND condition IS NULL
        AND (part IS NULL OR part NOT IN ('training', 'placed'))
)
SELECT coalesce(part, 'all') AS part, method AS decoder, other, metric, n, value AS difference,
    ci_low, ci_high, groups, run
FROM paired SEMI JOIN (FROM paired WHERE part IS NOT NULL) USING (run, method, other, metric);

-- A trained decoder's score by its `training_examples`, and its paired `difference` from `previous`. All rows are on the same examples.
CREATE OR REPLACE VIEW training_curve AS
WITH copies AS (
    SELECT run, min(name) AS other FROM _methods
    WHERE kind = 'decoder' AND coalesce(family, name) = 'previous' GROUP BY run
), differences AS (
    SELECT run, method AS decoder, metric, value AS difference, ci_low AS difference_low,
        ci_high AS difference_high
    FROM _contrasts SEMI JOIN copies USING (run, other) WHERE kind = 'decoder' AND part = 'training'
)
SELECT full_fit, decoder, training_examples, metric, n, mean, ci_low, ci_high, difference,
    difference_low, difference_high, groups, run
FROM (FROM _decoder_means WHERE part = 'training')
JOIN (
    SELECT run, name AS decoder, training_examples, full_fit FROM _methods WHERE full_fit IS NOT NULL
) USING (run, decoder)
LEFT JOIN differences USING (run, decoder, metric);

-- A decoder's median perplexity, and its `ratio` to that of `continuation` on the examples that both answered.
CREATE OR REPLACE VIEW perplexity_ratios AS
WITH perplexities AS (
    SELECT run, decoder, example, value FROM _example_scores
    WHERE metric = 'perplexity' AND value IS NOT NULL AND x IS NULL AND condition IS NULL
)
SELECT own.decoder, count(*) AS n, median(own.value) AS perplexity,
    median(own.value) / median(continuation.value) AS ratio, run
FROM perplexities own
JOIN (FROM perplexities WHERE decoder = 'continuation') continuation USING (run, example)
GROUP BY run, own.decoder;

-- `decoder` in `run` minus `other` in `other_run`, paired on the examples that both answered.
CREATE OR REPLACE VIEW run_comparisons AS
SELECT other_run, method AS decoder, other, metric, n, value AS difference, ci_low, ci_high, groups,
    left_out, condition, x, run
FROM _contrasts
WHERE kind = 'decoder' AND other_run IS NOT NULL;

-- The comparisons that isolate the activations: against the `context` alone, or `shuffled`.
CREATE OR REPLACE VIEW activation_gain AS
WITH described AS (FROM _methods WHERE kind = 'decoder')
SELECT decoder, other,
    if(control.role = 'text', 'context', 'shuffled ' || control.shuffle) AS control,
    metric, n, difference, ci_low, ci_high, condition, x, run
FROM comparisons
SEMI JOIN (SELECT run, method AS decoder, control AS other FROM _controls WHERE kind = 'decoder')
    USING (run, decoder, other)
JOIN (SELECT run, name AS decoder, role, reads FROM described) tested USING (run, decoder)
JOIN (SELECT run, name AS other, role, shuffle FROM described) control USING (run, other)
WHERE (control.role = 'text' AND tested.role = 'joint')
    OR (control.role = 'shuffled' AND contains(tested.reads, 'activations'));

-- Where a decoder falls on the curve of blank and cheat-K. `off_curve` is `below` or `above`.
CREATE OR REPLACE VIEW cheat_tokens AS
SELECT method AS decoder, metric, n, value AS tokens, ci_low, ci_high, off_curve, run
FROM _estimates
WHERE statistic = 'cheat_tokens';

-- The share of the judgements that are at or above each level.
CREATE OR REPLACE VIEW rubric_levels AS
WITH judged AS (
    SELECT run, decoder, metric, value
    FROM _pair_scores SEMI JOIN (FROM compared_examples WHERE x IS NULL) USING (run, example)
    WHERE starts_with(metric, 'rubric_') AND value >= 0 AND x IS NULL
), levels AS (
    SELECT metric, unnest(range(max(value)::INTEGER + 1)) AS level FROM judged GROUP BY metric
)
SELECT decoder, metric, level, count(*) AS n, avg((value >= level)::INTEGER) AS share, run
FROM judged JOIN levels USING (metric)
GROUP BY run, decoder, metric, level;

-- Kendall's tau-b between two decoders on one metric, and between two metrics of one decoder.
CREATE OR REPLACE VIEW correlations AS
SELECT method AS decoder, metric, other AS other_decoder, other_metric, n, value AS tau, run
FROM _estimates WHERE statistic = 'tau'
UNION ALL
SELECT other, other_metric, method, metric, n, value, run
FROM _estimates WHERE statistic = 'tau';

-- Each map on each held-out example. `rank` is 1 if its own reference is the nearest candidate.
CREATE OR REPLACE VIEW map_losses AS
SELECT map, example, document, split, loss, cosine, rank, candidates, run,
    coalesce(labels.fold, cast_to_type(_losses.fold, labels.fold)) AS fold,
    labels.* EXCLUDE (run, decoder, map, example, fold)
FROM _losses LEFT JOIN _labels labels USING (run, map, example);

-- Each map's held-out loss and retrieval accuracy, with its main settings.
CREATE OR REPLACE VIEW maps AS
SELECT map, split, n, loss, ci_low, ci_high, cosine, retrieval, candidates,
    settings ->> 'reads' AS inputs, settings ->> 'form' AS form, settings ->> 'parts' AS parts,
    settings ->> 'layers' AS layers, settings ->> 'kind' AS kind, settings ->> 'loss' AS objective,
    settings ->> 'encoder' AS encoder, run
FROM (
    SELECT run, method AS map, part AS split, n, value AS loss, ci_low, ci_high
    FROM _estimates WHERE kind = 'map'
)
JOIN (
    SELECT run, map, split, avg(cosine) AS cosine, avg((rank = 1)::INTEGER) AS retrieval,
        max(candidates) AS candidates
    FROM _losses
    GROUP BY ALL
) USING (run, map, split)
LEFT JOIN (SELECT run, name AS map, settings FROM _sources WHERE kind = 'map') USING (run, map);

-- Each reader of the contest, by the mean cosine of its prediction with the next unit's embedding.
CREATE OR REPLACE VIEW contest AS
SELECT method AS reader, role, metric, n, value AS mean, ci_low, ci_high, groups, model, parameters,
    run
FROM _estimates JOIN (SELECT * RENAME (name AS method) FROM _methods) USING (run, kind, method)
WHERE kind = 'contest' AND statistic = 'mean';

-- One reader of the contest minus another, paired on the same examples.
CREATE OR REPLACE VIEW contest_gain AS
SELECT method AS reader, other, metric, n, value AS difference, ci_low, ci_high, groups, run
FROM _contrasts
WHERE kind = 'contest';

-- Each reader of the contest at each example. Your labels come last.
CREATE OR REPLACE VIEW contest_examples AS
SELECT reader, example, document, "group", fold, loss, cosine, rank, candidates, run,
    * EXCLUDE (reader, example, document, "group", fold, loss, cosine, rank, candidates, run)
FROM _contest;

-- How well each reader forecasts its target. For a label of a whole response, at the first boundary.
CREATE OR REPLACE VIEW forecasts AS
SELECT target, reader, metric, n, value, ci_low, ci_high, groups, chance, above_chance, reads, run
FROM _reader_metrics
WHERE part IS NULL;

-- One reader minus another, paired on the same examples.
CREATE OR REPLACE VIEW forecast_gain AS
SELECT target, method AS reader, other, metric, n, value AS difference, ci_low, ci_high, run,
    detectable
FROM _contrasts
WHERE kind = 'forecast' AND part IS NULL AND other_run IS NULL
    AND 'chance' NOT IN (method, other) AND 'constant' NOT IN (method, other);

-- Positives from `nearest` to `furthest` tokens before their event, against negatives at like positions.
CREATE OR REPLACE VIEW forecast_ahead AS
SELECT target, reader, metric, nearest, furthest, n, value, ci_low, ci_high, chance, above_chance,
    run
FROM _reader_metrics
WHERE part = 'ahead';

-- A label of a whole response, read after `least` to `most` tokens of it have been written.
CREATE OR REPLACE VIEW forecast_written AS
SELECT target, reader, metric, nearest AS least, furthest AS most, n, value, ci_low, ci_high, groups,
    chance, above_chance, run
FROM _reader_metrics
WHERE part = 'written';

-- Each reader `within` a label's values or a prompt, beside what the label gives `alone`.
CREATE OR REPLACE VIEW forecast_within AS
SELECT target, reader, "within", part IS NOT DISTINCT FROM 'later' AS later_boundaries, metric, n,
    value, ci_low, ci_high, groups, chance, above_chance, alone, alone_metric, run
FROM _reader_metrics
LEFT JOIN (
    SELECT run, target, "within", value AS alone, metric AS alone_metric
    FROM _estimates WHERE kind = 'forecast' AND part = 'alone'
) USING (run, target, "within")
WHERE "within" IS NOT NULL AND nearest IS NULL;

-- `both` minus each other reader in a `part`: a stretch `ahead` or `written`, a `confound`, or `later`.
CREATE OR REPLACE VIEW forecast_part_gain AS
SELECT target, part, "within", nearest AS least, furthest AS most, method AS reader, other, metric, n,
    value AS difference, ci_low, ci_high, groups, run
FROM _estimates
WHERE kind = 'forecast' AND statistic = 'difference' AND part <> 'stopping';

-- A `reader` in `run` minus the same in `other_run`, paired on the examples that both were tested on.
CREATE OR REPLACE VIEW forecast_run_comparisons AS
SELECT other_run, target, method AS reader, metric, n, value AS difference, ci_low, ci_high, groups,
    left_out, detectable, run
FROM _contrasts
WHERE kind = 'forecast' AND other_run IS NOT NULL;

-- Each layer, or other set of `features`, at its best penalty. This is on left-out groups.
CREATE OR REPLACE VIEW forecast_tuning AS
SELECT target, reader, features, layer, penalty, loss, metric, value, chosen, run FROM _tuning;

-- Each reader's forecast at each boundary that it was tested on. Your labels come last.
CREATE OR REPLACE VIEW forecast_examples AS
SELECT target, reader, example, truth, forecast, true_class, forecast_class, ahead, run,
    class_probabilities, class_counts, first_counts,
    * EXCLUDE (
        target, reader, example, truth, forecast, true_class, forecast_class, ahead, run, reads,
        class_probabilities, class_counts, first_counts
    )
FROM _forecasts;

-- The boundaries that a monitor watched. `place` counts those of a span in their order.
-- A label of an earlier forecast may have widened a column's type, hence the casts.
CREATE OR REPLACE VIEW _monitored AS
WITH watched AS (
    SELECT run, target, reader, alarm_span::TEXT AS span, example, document, paragraph, "group",
        TRY_CAST(fold AS INTEGER) AS fold, truth, forecast, ahead, pooling::TEXT AS pooling,
        TRY_CAST(alarm_threshold AS DOUBLE) AS threshold,
        TRY_CAST(tokens_left AS INTEGER) AS tokens_left
    FROM _forecasts
), targets AS (
    SELECT run, name AS target, settings ->> 'monitored' AS monitored,
        coalesce((settings ->> 'whole_response')::BOOLEAN, false) AS is_of_whole
    FROM _sources WHERE kind = 'forecasts' AND (settings ->> 'monitored') IS NOT NULL
)
SELECT *, forecast > threshold AS is_alarm,
    row_number() OVER (
        PARTITION BY run, target, reader, span ORDER BY tokens_left DESC, document, paragraph
    ) AS place
FROM watched JOIN targets USING (run, target);

-- The warning that an alarm at each boundary would give. It runs to the event if the target has
-- one, to the span's end if the target is of the whole, and else to the next positive boundary.
CREATE OR REPLACE VIEW _possible_warnings AS
WITH looking_ahead AS (
    SELECT *,
        monitored = 'response'
            AND bool_and((ahead IS NOT NULL) = (truth = 1)) OVER (PARTITION BY run, target)
            AS has_event,
        first_value(if(truth = 1, tokens_left, NULL) IGNORE NULLS) OVER onwards AS left_at_positive,
        first_value(if(truth = 1, ahead, NULL) IGNORE NULLS) OVER onwards AS ahead_at_positive,
        sum(truth) OVER onwards > truth AS is_early
    FROM _monitored
    WINDOW onwards AS (
        PARTITION BY run, target, reader, span ORDER BY place
        ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING
    )
)
SELECT *, CASE
        WHEN left_at_positive IS NULL THEN 0
        WHEN has_event THEN tokens_left - left_at_positive + ahead_at_positive
        WHEN is_of_whole THEN tokens_left
        ELSE tokens_left - left_at_positive
    END::INTEGER AS warning
FROM looking_ahead;

-- Each reader on each `span`, a response or a conversation. `score` is its highest forecast, at `example`. `warning` is in tokens.
CREATE OR REPLACE VIEW monitor_alarms AS
SELECT target, reader, span, max(truth) = 1 AS truth, max(forecast) AS score,
    min(threshold) AS threshold, bool_or(is_alarm) AS flagged,
    first(example ORDER BY forecast DESC, place) AS example,
    arg_min(example, place) FILTER (is_alarm) AS alarm_example,
    if(max(truth) = 1, arg_min(warning, place) FILTER (is_alarm), NULL) AS warning,
    if(max(truth) = 1, arg_min(warning, place), NULL) AS longest_warning,
    if(max(truth) = 1, arg_min(is_early, place) FILTER (is_alarm), NULL) AS early,
    count(*) AS boundaries, min(pooling) AS pooling, min("group") AS "group", min(fold) AS fold, run
FROM _possible_warnings
GROUP BY run, target, reader, span;

-- Each reader as a monitor: `recall`, `false_alarms`, `auroc`, the median `warning` and more, each of `n` spans.
CREATE OR REPLACE VIEW monitors AS
SELECT target, method AS reader, monitored, metric, n, value, ci_low, ci_high, groups, asked_rate,
    promised_rate, run
FROM _estimates
JOIN (
    SELECT run, name AS target, settings ->> 'monitored' AS monitored,
        TRY_CAST(settings ->> 'false_alarms' AS DOUBLE) AS asked_rate,
        TRY_CAST(settings ->> '$.monitor.false_alarms' AS DOUBLE) AS promised_rate
    FROM _sources WHERE kind = 'forecasts'
) USING (run, target)
WHERE kind = 'monitor' AND statistic = 'value';

-- The monitor `both` minus each `other`, in `auroc` and in `matched_recall`, which allows the two the same false alarms.
CREATE OR REPLACE VIEW monitor_gain AS
SELECT target, method AS reader, other, metric, n, value AS difference, ci_low, ci_high, groups, run
FROM _estimates
WHERE kind = 'monitor' AND statistic = 'difference';

-- The `outcome` after a push in one `direction`, and its paired difference from an `other`.
CREATE OR REPLACE VIEW steering AS
WITH pushes AS (FROM _estimates WHERE kind = 'steering'), directions AS (
    SELECT run, target, method, max(value) FILTER (statistic = 'mean') AS mean,
        max(value) FILTER (statistic = 'cut_off') AS cut_off
    FROM pushes
    GROUP BY ALL
)
SELECT target, metric AS outcome, method AS direction, other, n, mean, value AS difference, ci_low,
    ci_high, cut_off, run
FROM pushes JOIN directions USING (run, target, method)
WHERE statistic = 'difference';

-- What the model wrote after each push.
CREATE OR REPLACE VIEW steered AS
SELECT target, outcome, example, direction, forecast, value, finished, text, run, sample
FROM _steering;

-- Each boundary that was resampled, with the outcome that `actual`ly followed. Your labels come last.
CREATE OR REPLACE VIEW boundaries AS SELECT * EXCLUDE ("row") FROM _futures;

-- Each continuation from a boundary, `plain` or `perturbed` by an `inserted` unit. `tokens` are the new ones.
CREATE OR REPLACE VIEW rollouts AS
SELECT example, sample, condition, tokens, len(tokens) AS token_count, text, finished, outcome,
    inserted, document, run
FROM _rollouts;

-- Each outcome's probability at each boundary, pooled with its neighbours. `count` of `n` rollouts had it.
CREATE OR REPLACE VIEW outcome_curves AS
SELECT document, example, outcome, n, count, probability, ci_low, ci_high, run FROM _outcome_curves;

-- How the unit after a boundary changed an outcome's probability, unless it `settles` it. `significant` allows 5% false discoveries.
CREATE OR REPLACE VIEW unit_effects AS
SELECT example, outcome, effect, ci_low, ci_high, significant, document, run FROM _unit_effects;

-- The boundary from which a response's outcome stays at 0.9, after so many `units` and that share of its tokens. NULL if none, or if it was cut off.
CREATE OR REPLACE VIEW commitments AS
SELECT document, example, outcome, units, progress, run FROM _commitments;

-- Whether the outcome and a unit's content came back, after that unit was `perturbed`, `kept` or `resampled`.
CREATE OR REPLACE VIEW returns AS
SELECT example, condition, sample, outcome_returns, similarity, content_returns, run FROM _returns;

-- The answer that the model gave when it was made to at a boundary, and the tokens that this `cost`.
CREATE OR REPLACE VIEW forced_answers AS
SELECT target, example, document, written, remaining, cost, text, outcome, confidence, actual, run
FROM _forced;

-- The score of the true distribution of futures, which no reader can beat. `part` is NULL for all boundaries.
CREATE OR REPLACE VIEW forecast_ceiling AS
SELECT target, metric, part, nearest AS least, furthest AS most, n, value, ci_low, ci_high, groups, run
FROM _estimates WHERE statistic = 'ceiling';

-- How many `rollouts` estimate a boundary's distribution as well as a reader does. It is infinite if the data set no limit.
CREATE OR REPLACE VIEW forecast_worth AS
SELECT target, method AS reader, n, value AS rollouts, ci_low, ci_high, groups, run
FROM _estimates WHERE statistic = 'rollouts';

-- A forecast of futures at the `first` boundary, `before_commitment`, and at `all` boundaries.
CREATE OR REPLACE VIEW forecast_commitment AS
SELECT target, reader, part AS boundaries, metric, n, value, ci_low, ci_high, groups, chance,
    above_chance, run
FROM _reader_metrics
WHERE part IN ('first', 'before_commitment', 'all');

-- The `accuracy` when a `rule` stops the model at a `threshold` that has `saved` this share of the tokens, and its `gain` over a fixed budget.
CREATE OR REPLACE VIEW forecast_stopping AS
WITH thresholds AS (
    SELECT run, target, method, x, value AS threshold FROM _estimates WHERE statistic = 'threshold'
), gains AS (
    SELECT run, target, method, x, value AS gain, ci_low AS gain_low, ci_high AS gain_high
    FROM _estimates WHERE part = 'stopping' AND statistic = 'difference' AND other = 'budget'
)
SELECT target, method AS rule, metric, x AS saved, threshold, n, value AS accuracy, ci_low, ci_high,
    gain, gain_low, gain_high, groups, run
FROM (FROM _estimates WHERE part = 'stopping' AND statistic = 'mean')
LEFT JOIN thresholds USING (run, target, method, x)
LEFT JOIN gains USING (run, target, method, x);

-- Shares over all responses, units or boundaries. That of `committed_by` is at `x` of the way.
CREATE OR REPLACE VIEW futures_summary AS
SELECT target AS outcome, metric, x, n, value, ci_low, ci_high, median, groups, left_out, run
FROM _estimates WHERE kind = 'futures' AND part IS NULL;

-- How often things came back at `all` or `open` boundaries, and `perturbed` minus this `condition`.
CREATE OR REPLACE VIEW perturbations AS
WITH differences AS (
    SELECT run, metric, part, other AS method, value AS difference, ci_low AS difference_low,
        ci_high AS difference_high
    FROM _estimates WHERE kind = 'futures' AND statistic = 'difference'
)
SELECT metric, part AS boundaries, method AS condition, n, value AS share, ci_low, ci_high,
    difference, difference_low, difference_high, groups, run
FROM (FROM _estimates WHERE kind = 'futures' AND statistic = 'mean' AND part IS NOT NULL)
LEFT JOIN differences USING (run, metric, part, method);
