-- Schema version 8: monitors.

-- An earlier forecast may have a label of one of these names, which stays. They are read as psc's
-- own columns only for a forecast whose settings record `monitored`.
ALTER TABLE _forecasts ADD COLUMN IF NOT EXISTS unpooled DOUBLE;
ALTER TABLE _forecasts ADD COLUMN IF NOT EXISTS pooling TEXT;
ALTER TABLE _forecasts ADD COLUMN IF NOT EXISTS alarm_threshold DOUBLE;
ALTER TABLE _forecasts ADD COLUMN IF NOT EXISTS alarm_span TEXT;
ALTER TABLE _forecasts ADD COLUMN IF NOT EXISTS tokens_left INTEGER;
