project: mitigate
entity: null
group: null
tags: []
offline: false
