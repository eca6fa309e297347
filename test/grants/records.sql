CREATE TABLE idempotency_records (
  id text COLLATE "C" PRIMARY KEY,
  record text NOT NULL,
  expires_at timestamptz NOT NULL
);
CREATE INDEX idempotency_records_expiry ON idempotency_records (expires_at);
GRANT SELECT, INSERT, UPDATE, DELETE ON idempotency_records TO app;
