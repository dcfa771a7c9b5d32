use http::Method;

/// A method and the last segments of a path.
#[derive(Clone, Debug)]
pub(super) struct Pattern {
    method: Method,
    /// Last segment first. Each is a list of alternatives.
    segments: Vec<Vec<String>>,
}

impl Pattern {
    pub(super) fn parse(route: &str) -> Option<Self> {
        let (method, path) = route.split_once(' ')?;
        let alternatives = |segment: &str| segment.split('|').map(String::from).collect::<Vec<_>>();
        let segments: Vec<_> = segments(path.strip_prefix('/')?).map(alternatives).collect();
        // Refuse what could never match, such as `{id}`, a query or a method in lower case.
        let well_formed = |text: &String| {
            !text.is_empty()
                && !text.strip_prefix('*').unwrap_or(text).contains(['*', '?', '{', '}', ' '])
        };
        let valid = !segments.is_empty()
            && segments.iter().flatten().all(well_formed)
            && !method.contains(|c: char| c.is_lowercase() || c == '*' || c == '|');
        valid.then_some(Self { method: method.parse().ok()?, segments })
    }

    pub(super) fn matches(&self, method: &Method, path: &str) -> bool {
        let mut actual = segments(path);
        let fits = |text: &str, actual: &str| match text.strip_prefix('*') {
            Some(end) => actual.ends_with(end),
            None => text == actual,
        };
        self.method == method
            && self.segments.iter().all(|alternatives| {
                actual
                    .next()
                    .is_some_and(|actual| alternatives.iter().any(|text| fits(text, actual)))
            })
    }

    pub(super) fn specificity(&self) -> (usize, usize) {
        let named = self.segments.iter().filter(|texts| texts.iter().all(|text| text != "*"));
        (self.segments.len(), named.count())
    }
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit('/').filter(|segment| !segment.is_empty())
}
