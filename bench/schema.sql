CREATE TABLE users (id int PRIMARY KEY, name text NOT NULL, acl_version int NOT NULL DEFAULT 1);
CREATE TABLE channels (id int PRIMARY KEY, deleted_at timestamptz);
CREATE TABLE members (user_id int, channel_id int, PRIMARY KEY (user_id, channel_id));
CREATE TABLE blocks (user_id int, blocked_id int, PRIMARY KEY (user_id, blocked_id));
CREATE TABLE messages (
    id bigint NOT NULL,
    channel_id int NOT NULL,
    author_id int NOT NULL,
    body text NOT NULL,
    created_at timestamptz NOT NULL,
    deleted_at timestamptz
);
