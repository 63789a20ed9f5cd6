-- The chat tables, with another expression for the ids of messages and channels, or for the time.
CREATE TABLE users AS TABLE chat.users;
CREATE TABLE blocks AS TABLE chat.blocks;
CREATE TABLE channels AS SELECT {id} AS id, deleted_at FROM chat.channels;
CREATE TABLE members AS SELECT user_id, {channel_id} AS channel_id FROM chat.members;
CREATE TABLE messages AS
SELECT {id} AS id, {channel_id} AS channel_id, author_id, body, {time} AS created_at, deleted_at
FROM chat.messages;

ALTER TABLE users ADD PRIMARY KEY (id);
ALTER TABLE blocks ADD PRIMARY KEY (user_id, blocked_id);
ALTER TABLE channels ADD PRIMARY KEY (id);
ALTER TABLE members ADD PRIMARY KEY (user_id, channel_id);
ALTER TABLE messages ADD PRIMARY KEY (id);
CREATE INDEX ON messages (channel_id);
