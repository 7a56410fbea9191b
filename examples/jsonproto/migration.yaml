name: profiles
source: {project: demo, instance: demo, table: profiles_v1}
target: {project: demo, instance: demo, table: profiles_v2}
key: "{tenant}#{user}"
layout:
  kind: jsonproto
  options: {column: "d:profile"}
