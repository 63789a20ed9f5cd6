-- Imports chat history from a table history(line, channel, author, at, text).
-- "a/b" becomes channel b of server a, and a channel with no slash gets its own server. Each
-- author joins the servers they wrote in. Mara (1) joins them all, and Inés (2) only the busiest.

CREATE TEMPORARY TABLE history_channels AS
SELECT channel, nextval('channels_id_seq') AS id, split_part(channel, '/', 1) AS server,
       min(at) AS created_at, count(*) AS messages
FROM history GROUP BY channel ORDER BY channel;

CREATE TEMPORARY TABLE history_servers AS
SELECT server, nextval('servers_id_seq') AS id, sum(messages) AS messages
FROM history_channels GROUP BY server ORDER BY server;

CREATE TEMPORARY TABLE history_authors AS
SELECT author, nextval('users_id_seq') AS id FROM history GROUP BY author ORDER BY author;

ANALYZE history, history_channels, history_servers, history_authors;

INSERT INTO servers (id, name) SELECT id, server FROM history_servers;

INSERT INTO channels (id, kind, server_id, name, created_at)
SELECT c.id, 'channel', s.id, regexp_replace(channel, '^[^/]*/', ''), created_at
FROM history_channels c JOIN history_servers s USING (server);

-- An author who shares a handle with one of the bakers is a different user.
INSERT INTO users (id, handle, display_name)
SELECT id, CASE WHEN author IN (SELECT handle FROM users) THEN author || '#' || id ELSE author END, author
FROM history_authors;

INSERT INTO memberships (server_id, user_id, joined_at)
SELECT s.id, a.id, min(at)
FROM history JOIN history_authors a USING (author)
JOIN history_channels USING (channel) JOIN history_servers s USING (server)
GROUP BY s.id, a.id
UNION ALL
SELECT id, 1, now() FROM history_servers
UNION ALL
(SELECT id, 2, now() FROM history_servers ORDER BY messages DESC, id LIMIT 1);

-- The older half is inserted directly into the archive.
WITH numbered AS (
    SELECT line + 100 AS id, c.id AS channel_id, a.id AS author_id, text, at,
           at < (SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY at) FROM history) AS old
    FROM history JOIN history_channels c USING (channel) JOIN history_authors a USING (author)
    ORDER BY line
), archived AS (
    INSERT INTO archived_messages (id, channel_id, author_id, body, created_at)
    SELECT id, channel_id, author_id, text, at FROM numbered WHERE old
)
INSERT INTO messages (id, channel_id, author_id, body, created_at)
SELECT id, channel_id, author_id, text, at FROM numbered WHERE NOT old;

SELECT setval('message_ids', 100 + count(*)) FROM history;
