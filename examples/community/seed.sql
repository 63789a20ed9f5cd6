-- A small community of bakers. The people are fictional.

INSERT INTO users (id, handle, display_name, avatar_url, bio, active) VALUES
    (1, 'mara', 'Mara', '/avatars/1.png', 'Runs the bakery and teaches the sourdough course.', true),
    (2, 'ines', 'Inés', '/avatars/2.png', 'Weekend baker, learning rye.', true),
    (3, 'theo', 'Theo', '/avatars/3.png', 'New here. Owns one loaf tin.', true),
    (4, 'kofi', 'Kofi', '/avatars/4.png', 'Grows heritage wheat on an allotment.', true),
    (5, 'lena', 'Lena', NULL, 'Moderator. Ask me about ovens.', true),
    (6, 'ravi', 'Ravi', NULL, 'Has closed this account.', false);

INSERT INTO servers (id, name) VALUES (1, 'Crumb Club'), (2, 'Allotment Society');

INSERT INTO memberships (server_id, user_id, nickname, joined_at) VALUES
    (1, 1, NULL, '2025-01-06'), (1, 2, NULL, '2025-09-14'), (1, 3, NULL, '2026-05-02'),
    (1, 5, 'Oven Lena', '2025-02-11'), (1, 6, NULL, '2025-06-30'),
    (2, 4, NULL, '2025-03-01'), (2, 2, NULL, '2026-03-20');

INSERT INTO roles (id, server_id, name, admin) VALUES
    (1, 1, 'Owner', true), (2, 1, 'Staff', false), (3, 1, 'Student', false),
    (4, 1, 'Newcomer', false), (5, 2, 'Committee', true);

INSERT INTO member_roles (user_id, server_id, role_id) VALUES
    (1, 1, 1), (5, 1, 2), (2, 1, 3), (3, 1, 4), (4, 2, 5);

INSERT INTO channels (id, kind, server_id, parent_id, name, topic, private, created_at) VALUES
    (1, 'channel', 1, NULL, 'general', 'Say hello and show your loaves.', false, '2025-01-06'),
    (2, 'channel', 1, NULL, 'starter-help', 'Sluggish, smelly or overflowing? Ask here.', false, '2025-01-06'),
    (3, 'channel', 1, NULL, 'staff-room', 'Orders, prices and moderation.', true, '2025-01-06'),
    (4, 'channel', 1, NULL, 'students', 'Homework for the sourdough course.', true, '2025-08-01'),
    (5, 'channel', 1, NULL, 'swap-shop', 'Trade flour and kit. Opens after your first month.', false, '2025-04-10'),
    (6, 'thread', 1, 2, 'Grey liquid on top', NULL, false, '2026-05-03'),
    (7, 'thread', 1, 3, 'Autumn prices', NULL, false, '2026-06-20'),
    (8, 'channel', 2, NULL, 'plots', 'What is growing, and what is eating it.', false, '2025-03-01'),
    (9, 'direct', NULL, NULL, NULL, NULL, true, '2026-05-04'),
    (10, 'group', NULL, NULL, 'Market stall crew', NULL, true, '2026-06-01'),
    (11, 'saved', NULL, NULL, NULL, NULL, true, '2026-05-02');

INSERT INTO channel_rules (channel_id, role_id, user_id, effect) VALUES
    (3, 2, NULL, 'allow'), (4, 3, NULL, 'allow'), (4, 2, NULL, 'allow'),
    (5, 4, NULL, 'deny'), (4, NULL, 5, 'deny');

INSERT INTO participants (channel_id, user_id) VALUES
    (9, 2), (9, 3), (10, 1), (10, 2), (10, 4), (11, 3);

INSERT INTO messages (id, channel_id, author_id, created_at, moderation, body) VALUES
    (1, 1, 1, '2025-01-06 09:00Z', 'visible', 'Welcome to Crumb Club! Flat loaves are as welcome as tall ones.'),
    (2, 2, 1, '2025-01-07 08:15Z', 'visible', 'House rule: feed your starter equal weights of flour and water, and wait until it doubles.'),
    (3, 1, 5, '2025-02-12 18:40Z', 'visible', 'Buy an oven thermometer. Mine ran 25 degrees cold for a year before I noticed.'),
    (4, 5, 6, '2025-07-02 12:05Z', 'visible', 'Giving away a jar of rye starter and two proofing baskets. Collection only.'),
    (5, 1, 3, '2026-05-02 19:20Z', 'visible', 'Hello! My first loaf could stop a door. Where do I begin?'),
    (6, 1, 5, '2026-05-02 19:26Z', 'visible', '@theo with the free basics course. This chart of oven temperatures helps too.'),
    (7, 6, 3, '2026-05-03 07:50Z', 'visible', 'My starter has grey liquid on top and smells of nail varnish. Is it dead?'),
    (8, 6, 2, '2026-05-03 08:02Z', 'visible', 'Only hungry. Pour that off and feed it twice a day for three days.'),
    (9, 6, 1, '2026-05-03 08:30Z', 'visible', 'Inés is right. Throw it out only if you see pink streaks or fur.'),
    (10, 9, 2, '2026-05-04 17:10Z', 'visible', 'If it does not recover you can have some of my starter. I am in on Thursday.'),
    (11, 9, 3, '2026-05-04 17:14Z', 'visible', 'Thank you! I did not want to admit in the channel that I baked the jar.'),
    (12, 11, 3, '2026-05-05 06:45Z', 'visible', 'Note to self: take the starter OUT of the oven before preheating.'),
    (13, 4, 1, '2026-05-18 10:00Z', 'visible', '@Student this week: one loaf at 75% hydration, and a photo of the crumb.'),
    (14, 4, 2, '2026-05-23 16:30Z', 'visible', 'Here is mine. Tight at the bottom, so I think it was underproofed.'),
    (15, 8, 4, '2026-05-29 20:10Z', 'visible', 'The rye is knee high. Netting goes on this weekend, before the pigeons find it.'),
    (16, 10, 1, '2026-06-01 07:00Z', 'visible', 'The market stall is confirmed for Saturday. We need forty loaves and a float.'),
    (17, 10, 4, '2026-06-01 07:22Z', 'visible', 'I can bring the van and six bags of my own flour.'),
    (18, 3, 5, '2026-06-19 14:00Z', 'visible', 'The mill is raising flour prices by 12% in September. Their letter is attached.'),
    (19, 7, 1, '2026-06-20 09:10Z', 'visible', 'Then the starter kit goes up to 19 in autumn. Please keep that among staff for now.'),
    (20, 1, 3, '2026-06-21 21:00Z', 'held', 'I found the whole paid course as a free download, shall I post the link?'),
    (21, 1, 6, '2026-06-22 03:12Z', 'removed', 'Cheap starter, cheap watches, message me.'),
    (22, 5, 2, '2026-06-25 11:45Z', 'visible', 'Swapping a spare Dutch oven for a bag of spelt flour.');

INSERT INTO attachments (message_id, file_name) VALUES
    (2, 'feeding-schedule.pdf'), (6, 'oven-chart.png'), (14, 'crumb-shot.jpg'), (18, 'mill-invoice.pdf');
INSERT INTO user_mentions (message_id, user_id) VALUES (6, 3), (9, 2);
INSERT INTO role_mentions (message_id, role_id) VALUES (13, 3);
INSERT INTO stars (user_id, message_id) VALUES (1, 18), (2, 2), (2, 13), (3, 2), (3, 8), (3, 10);
UPDATE messages SET likes = given.likes
FROM (VALUES (1, 4), (2, 5), (3, 3), (4, 1), (5, 2), (7, 2), (8, 3), (14, 1)) given(id, likes)
WHERE messages.id = given.id;

SELECT archive_messages('2026-01-01');

INSERT INTO courses (id, server_id, title, description, published, paid, created_at) VALUES
    (1, 1, 'Bread basics', 'Flour, water, salt and yeast: a first good loaf in a weekend.', true, false, '2025-02-01'),
    (2, 1, 'Sourdough in depth', 'From a new starter to an open crumb, in six weeks.', true, true, '2025-08-01'),
    (3, 1, 'Croissants', 'Lamination without tears.', false, true, '2026-06-10');

INSERT INTO modules (id, course_id, title, published) VALUES
    (1, 1, 'The first loaf', true), (2, 2, 'Fermentation', true),
    (3, 2, 'Shaping and baking', true), (4, 3, 'Butter', true);

INSERT INTO lessons (id, module_id, title, published, locked, created_at, body) VALUES
    (1, 1, 'Kneading', true, false, '2025-02-01',
     'Fold the dough over itself, push it away, turn it and go again. Stop when a small piece stretches thin enough to let light through.'),
    (2, 1, 'Knowing your oven', true, false, '2025-02-08',
     'Preheat for longer than the light says. A tray of boiling water keeps the crust soft while the loaf is still rising.'),
    (3, 2, 'Raising a starter', true, false, '2025-08-01',
     'Stir wholemeal flour into warm water and leave it covered. Each day, discard most and feed the rest. The starter is ready when it doubles within six hours.'),
    (4, 2, 'Judging the bulk rise', true, true, '2025-08-08',
     'Watch the dough and not the clock. Look for a domed top, bubbles at the sides, and a wobble when you shake the bowl.'),
    (5, 3, 'Scoring', true, true, '2025-08-15',
     'Hold the blade low and cut once, quickly. Cold dough drags less, and a shallow angle lifts an ear.'),
    (6, 3, 'Baking with rye', false, false, '2026-06-15',
     'Draft: rye has little gluten, so mix it like mortar and wait a day before slicing.'),
    (7, 4, 'The butter block', true, false, '2026-06-10',
     'Beat cold butter flat until it bends without cracking.');

UPDATE courses SET instructor = 'Mara';
UPDATE modules SET description = 'What yeast and bacteria do to dough, and how to steer them.' WHERE id = 2;

INSERT INTO lessons (id, module_id, title, description, language, published, created_at, body) VALUES
    (8, 1, 'When a loaf goes wrong', 'Five common faults, and the cure for each.', 'en', true, '2025-02-15', $$
## Dense as a brick

A heavy loaf nearly always went into the heat too soon. Give the second rise another half hour, and
press it with a floured finger: the dent should fill slowly and not quite all the way.

## Pale and soft

Colour comes from sugar and heat. Bake ten minutes longer than feels right, and take the lid off for
the last third. Let it cool on a rack, since a board traps the damp underneath.

## Split along the side

The skin set before the inside had finished growing, so it burst at its weakest place. More steam at
the start keeps the skin supple for longer.

## Gummy in the middle

It was cut while hot. Starch needs an hour or two to firm up, however good the kitchen smells.

## Stale by the next morning

Keep it cut side down on the counter, and never in the fridge, where it hardens fastest. For longer
than three days, slice it and freeze it.
$$),
    (9, 1, 'Le pain de campagne', NULL, 'fr', true, '2025-03-01', $$
## Choisir sa farine

Une farine semi-complète donne plus de goût et une mie plus sombre. Ajoutez une poignée de seigle si
vous aimez une pointe d'acidité.

## Conserver le pain

Enveloppez la miche dans un torchon de lin, à l'abri de la chaleur. Elle se garde ainsi près d'une semaine.
$$);

INSERT INTO lesson_materials (lesson_id, kind, format, approved, content)
SELECT lesson_id, kind, format, approved, convert_to(content, 'UTF8') FROM (VALUES
    (1, 'transcript', 'captions', true, $$WEBVTT

00:00.000 --> 00:07.000
Welcome back. Today we turn a shaggy lump into something smooth.

00:07.000 --> 00:16.000
Clear a good stretch of table, and take off your rings.

00:48.000 --> 00:57.000
It will cling to your fingers at first. Please do not reach for more flour.

00:57.000 --> 01:06.000
Wet your hands instead, and use a scraper to gather it up.

02:20.000 --> 02:31.000
People ask whether a stand mixer is better than working by hand.

02:31.000 --> 02:43.000
The machine is twice as quick, but it warms the dough, and you cannot feel when to stop.

04:05.000 --> 04:16.000
If it fights back and tears, cover it and walk away for ten minutes. Rest does half the work.
$$),
    (3, 'transcript', 'captions', true, $$WEBVTT

00:00.000 --> 00:09.000
All you need this week is a jar, a spoon and some patience.

01:12.000 --> 01:21.000
Around the third day it may smell of old socks or of nail varnish.

01:21.000 --> 01:30.000
That is only hunger. Feed it twice a day and the smell turns to yoghurt and apples.

03:40.000 --> 03:49.000
Pink streaks or fur on top are another matter. That is mould, so throw it out and begin again.

05:25.000 --> 05:34.000
Going away on holiday? Put the jar in the fridge, where it will sleep for a month.

05:34.000 --> 05:42.000
When you are home, two feeds will wake it.

07:02.000 --> 07:13.000
Now let us compare a stiff culture with a liquid one.

07:13.000 --> 07:25.000
The stiff one ripens slowly and forgives a late feed, while the liquid one is fast and mild.
$$),
    (5, 'transcript', 'captions', true, $$WEBVTT

00:00.000 --> 00:08.000
A razor on a stick is all the tool you need.

01:35.000 --> 01:46.000
For a wheat-stalk pattern, dust the top with rice flour and make many small nicks.
$$),
    (3, 'document', 'markdown', true, $$# Feeding chart

## In a warm kitchen

Above 25 degrees, give one part culture to five of flour and five of water, morning and night.

## In a cold kitchen

Below 18 degrees, give equal parts once a day, and use water that feels warm on the wrist.
$$),
    (3, 'document', 'markdown', false, $$# Notes from a student

Pineapple juice in place of water is said to speed up the first week.
$$)
) given(lesson_id, kind, format, approved, content);

INSERT INTO entitlements (user_id, course_id, expires_at) VALUES
    (1, 2, 'infinity'), (2, 2, 'infinity'), (5, 2, '2026-01-01');
INSERT INTO lesson_unlocks (user_id, lesson_id) VALUES (1, 4), (1, 5), (2, 4);

SELECT setval('message_ids', 100);
SELECT setval(pg_get_serial_sequence(name, 'id'), 100)
FROM unnest(ARRAY['users', 'servers', 'roles', 'channels', 'courses', 'modules', 'lessons']) name;
