GRANT USAGE ON SCHEMA bullmq TO app;
GRANT SELECT ON bullmq.migration, bullmq.meta TO app;
GRANT SELECT, INSERT ON bullmq.job TO app;
GRANT SELECT, INSERT, DELETE ON bullmq.event TO app;
GRANT USAGE ON bullmq.job_seq, bullmq.event_seq TO app;
