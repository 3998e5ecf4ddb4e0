CREATE TABLE catalog (revision bigint NOT NULL, failing boolean NOT NULL);
INSERT INTO catalog VALUES (1, false);

CREATE TABLE sales AS
SELECT n / 20 AS product, n % 997 AS amount FROM generate_series(0, 99999) AS n;
CREATE INDEX ON sales (product);
ANALYZE;

-- The catalog's revision and a product's sales, padded to 1 KB. The sleep stands
-- for the rest of a slow query: unlike a larger table, it takes as long on every
-- machine and leaves the processors to what is being measured.
CREATE FUNCTION report(wanted integer, seconds double precision) RETURNS text
STABLE SECURITY DEFINER LANGUAGE plpgsql AS $$
DECLARE
  found_row record;
BEGIN
  SELECT revision, failing, count(amount) AS orders, sum(amount) AS total INTO found_row
  FROM catalog LEFT JOIN sales ON product = wanted GROUP BY revision, failing;
  PERFORM pg_sleep(seconds);
  IF found_row.failing THEN
    RAISE 'the origin is failing';
  END IF;
  RETURN rpad(concat_ws(' ', found_row.revision, found_row.orders, found_row.total), 1024);
END
$$;
