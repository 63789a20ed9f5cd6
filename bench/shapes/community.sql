-- Fills the community example's tables from the chat corpus. A server has 20 channels, 4 courses
-- and 40 lessons, and each searching user joins enough servers to see as many channels as before.
-- The older half of the messages is archived.
SET session_replication_role = replica;  -- skips foreign keys and the access version's triggers

INSERT INTO users (id, handle, display_name) SELECT id, name || '#' || id, name FROM chat.users;
INSERT INTO servers (id, name) SELECT id / 20, 'Server ' || id / 20 FROM chat.channels WHERE id % 20 = 0;
INSERT INTO messages (id, channel_id, author_id, body, created_at)
SELECT id, channel_id, author_id, body, created_at FROM chat.messages WHERE id >= {size} / 2;
INSERT INTO archived_messages (id, channel_id, author_id, body, created_at)
SELECT id, channel_id, author_id, body, created_at FROM chat.messages WHERE id < {size} / 2;

INSERT INTO memberships (server_id, user_id, joined_at)
SELECT channel_id / 20, author_id, min(created_at) FROM all_messages GROUP BY 1, 2;
INSERT INTO memberships (server_id, user_id)
SELECT server.id, searcher.user_id
FROM (SELECT user_id, count(*) AS width FROM chat.members GROUP BY user_id) searcher,
LATERAL (
    SELECT id FROM servers ORDER BY md5(id || ' ' || searcher.user_id) LIMIT searcher.width / 20
) server;

-- Titles, topics and lessons are taken from runs of 20 consecutive messages.
CREATE TEMPORARY TABLE excerpts AS
SELECT id / 20 AS id, min(created_at) AS created_at,
       left((array_agg(body ORDER BY id))[1], 40) AS title,
       left((array_agg(body ORDER BY id))[2], 200) AS summary,
       string_agg(body, E'\n\n' ORDER BY id) AS body
FROM all_messages WHERE id < 20 * 16000 GROUP BY 1;

INSERT INTO channels (id, kind, server_id, name, topic, created_at)
SELECT id, 'channel', id / 20, coalesce(title, 'channel-' || id), summary, coalesce(created_at, now())
FROM chat.channels LEFT JOIN excerpts USING (id);
INSERT INTO courses (id, server_id, title, description, published, created_at)
SELECT id - 5000, (id - 5000) / 4, title, summary, true, created_at
FROM excerpts WHERE id BETWEEN 5000 AND 5999;
INSERT INTO modules (id, course_id, title, published) SELECT id, id, title, true FROM courses;
INSERT INTO lessons (id, module_id, title, body, published, created_at)
SELECT id - 6000, (id - 6000) / 10, title, body, true, created_at FROM excerpts WHERE id >= 6000;
