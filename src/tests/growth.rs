pub fn count_visit() {}
