name: users
source: {project: demo, instance: demo, table: users_v1}
target: {project: demo, instance: demo, table: users_v2}
key: "{tenant}#{user}#{period}"
