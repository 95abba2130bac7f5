-- Schema version 10: trained decoders, and differences among some kinds of unit.

-- How many examples a decoder was trained on. If the run has it with several such numbers,
-- `full_fit` is the one with most.
ALTER TABLE _methods ADD COLUMN training_examples BIGINT;
ALTER TABLE _methods ADD COLUMN full_fit TEXT;

INSERT INTO _unfinished
SELECT DISTINCT run, true FROM _sources ANTI JOIN _unfinished USING (run) WHERE kind = 'decoder';
