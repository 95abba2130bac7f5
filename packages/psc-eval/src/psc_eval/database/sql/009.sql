-- Schema version 9: scans.

-- The rows of scan.parquet without their text. It gains a column for each label.
CREATE TABLE _scan (
    run TEXT, target TEXT, document TEXT, conversation TEXT, "group" TEXT, turn INTEGER,
    score DOUBLE, example TEXT, alarm_example TEXT, flagged BOOLEAN, unread TEXT, truth DOUBLE,
    true_class TEXT, tokens_left INTEGER, ahead DOUBLE, was_trained_on BOOLEAN, prompt TEXT,
    reference TEXT
);

-- The text of the conversations with the highest scores, in which each message stands once.
-- A piece with an `example` is the unit after that boundary.
CREATE TABLE _scan_pieces (
    run TEXT, target TEXT, conversation TEXT, place INTEGER, document TEXT, role TEXT, text TEXT,
    example TEXT, forecast DOUBLE, section TEXT, tool TEXT
);
