-- The chat surface's access rule as row-level security. Superusers bypass it.
CREATE ROLE reader;
GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
CREATE FUNCTION get_user_id() RETURNS int LANGUAGE sql STABLE
RETURN nullif(current_setting('request.jwt.claim.sub', true), '')::int;

ALTER TABLE members ENABLE ROW LEVEL SECURITY;
ALTER TABLE blocks ENABLE ROW LEVEL SECURITY;
ALTER TABLE messages ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON members TO reader USING (user_id = (SELECT get_user_id()));
CREATE POLICY own ON blocks TO reader USING (user_id = (SELECT get_user_id()));
CREATE POLICY readable ON messages TO reader USING (
    EXISTS (SELECT FROM members WHERE channel_id = messages.channel_id)
    AND NOT EXISTS (SELECT FROM blocks WHERE blocked_id = messages.author_id)
);
