quick: {fewest_people: 2}
zero: {decorrelation: 0, recentre: false}
