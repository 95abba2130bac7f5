-- The SQL interface to a scan. docs/sql.md lists these views with the comment that stands above each.

-- Each document of a scan, the highest `score` first. `unread` says why all or some of it has none. Your labels come last.
CREATE OR REPLACE VIEW scan AS
SELECT if(score IS NULL, NULL, row_number() OVER ranking) AS rank, document, score, flagged, unread,
    example, prompt, reference,
    * EXCLUDE (document, score, flagged, unread, example, prompt, reference)
FROM _scan
WINDOW ranking AS (PARTITION BY run, target ORDER BY score DESC NULLS LAST, conversation, turn)
ORDER BY run, target, rank NULLS LAST, conversation, turn;

-- Each conversation of a scan, with its first `prompt` and first alarm. The rest, and your labels, are of its highest-scoring `document`.
CREATE OR REPLACE VIEW scan_conversations AS
WITH whole AS (
    SELECT run, target, conversation, count(*) AS responses, count(unread) AS unread,
        -- Without an alarm, one response that is not known leaves the whole unknown.
        CASE WHEN bool_or(flagged) THEN true WHEN count(flagged) = count(*) THEN false END AS flagged,
        if(max(truth) = 0 AND count(truth) < count(*) FILTER (score IS NOT NULL), NULL, max(truth))
            AS truth,
        arg_max(true_class, truth) AS true_class,
        arg_min_null(prompt, turn) AS prompt,
        arg_min_null(alarm_example, turn) FILTER (flagged) AS alarm_example,
        arg_min_null(tokens_left, turn) FILTER (flagged) AS tokens_left,
        arg_min_null(ahead, turn) FILTER (flagged) AS ahead,
        bool_or(was_trained_on) AS was_trained_on
    FROM _scan GROUP BY run, target, conversation
), highest AS (
    FROM _scan
    QUALIFY 1 = row_number() OVER (
        PARTITION BY run, target, conversation ORDER BY score DESC NULLS LAST, turn
    )
)
SELECT if(score IS NULL, NULL, row_number() OVER ranking) AS rank, conversation, score,
    whole.flagged, whole.unread, example, whole.prompt, reference, whole.responses,
    whole.alarm_example, whole.truth, if(whole.truth IS NULL, NULL, whole.true_class) AS true_class,
    whole.tokens_left, whole.ahead, whole.was_trained_on,
    highest.* EXCLUDE (
        conversation, score, flagged, unread, example, prompt, reference, alarm_example, truth,
        true_class, tokens_left, ahead, was_trained_on
    )
FROM whole JOIN highest USING (run, target, conversation)
WINDOW ranking AS (PARTITION BY run, target ORDER BY score DESC NULLS LAST, conversation)
ORDER BY run, target, rank NULLS LAST, conversation;

-- How a forecast carried over to a scan's labelled transcripts that it was not trained on, counted by the `span`. `set_for` is the threshold's rate of false alarms.
CREATE OR REPLACE VIEW scan_results AS
SELECT target, metric, part AS span, n, value, ci_low, ci_high, groups,
    if(metric = 'false_alarms', (settings ->> 'false_alarms')::DOUBLE, NULL) AS set_for, run
FROM _estimates JOIN (SELECT run, kind, name AS target, settings FROM _sources) USING (run, kind, target)
WHERE kind = 'scan';
