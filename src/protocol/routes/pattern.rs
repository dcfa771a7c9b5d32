use http::Method;

/// A method and the last segments of a path.
#[derive(Clone, Debug)]
pub(super) struct Pattern {
    method: Method,
    /// Last segment first. Each is a list of alternatives.
    segments: Vec<Vec<String>>,
    /// A bit for each length that the last segment can have, which rules most paths out at once.
    lengths: u64,
}

impl Pattern {
    /// `None` for a route that is malformed, or could never match what its author meant.
    pub(super) fn parse(route: &str) -> Option<Self> {
        let (method, path) = route.trim().split_once(' ')?;
        let alternatives = |segment: &str| segment.split('|').map(alternative).collect();
        let segments: Vec<Vec<_>> = segments(path.trim_start().strip_prefix('/')?)
            .map(alternatives)
            .collect::<Option<_>>()?;
        let is_method = !method.contains(|c: char| c.is_lowercase() || c == '*' || c == '|');
        let lengths = segments
            .first()?
            .iter()
            .map(|it| if it.starts_with('*') { u64::MAX } else { length_bit(it) });
        let lengths = lengths.fold(0, |all, bit| all | bit);
        is_method.then_some(Self { method: method.parse().ok()?, segments, lengths })
    }

    /// `actual` is the [`segments`] of a path.
    #[inline]
    pub(super) fn matches(&self, method: &Method, actual: &[&str]) -> bool {
        let fits = |text: &str, actual: &str| match text.strip_prefix('*') {
            Some(end) => actual.ends_with(end),
            None => text == actual,
        };
        let mut pairs = self.segments.iter().zip(actual);
        actual.first().is_some_and(|last| self.lengths & length_bit(last) != 0)
            && self.method == method
            && self.segments.len() <= actual.len()
            && pairs
                .all(|(alternatives, actual)| alternatives.iter().any(|text| fits(text, actual)))
    }

    pub(super) fn specificity(&self) -> (usize, usize) {
        let named = self.segments.iter().filter(|texts| texts.iter().all(|text| text != "*"));
        (self.segments.len(), named.count())
    }
}

fn length_bit(segment: &str) -> u64 {
    1 << (segment.len() % 64)
}

/// The segments of a path, with the last first.
pub(super) fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit('/').filter(|segment| !segment.is_empty())
}

/// One choice for a segment, with any spelling of a wildcard turned into a leading `*`.
fn alternative(text: &str) -> Option<String> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let bracketed = [("{", '}'), ("${", '}'), ("<", '>'), ("[", ']')]
        .into_iter()
        .find_map(|(open, close)| text.strip_prefix(open)?.split_once(close));
    let suffix = match bracketed {
        // Anything more than a name, as in `{*rest}` or `<path:rest>`, may span segments.
        Some((name, suffix)) => {
            Some(name.chars().all(|c| is_name(c) || c == '-').then_some(suffix)?)
        }
        None => match text.strip_prefix(':') {
            Some(name) => Some(name.trim_start_matches(|c| is_name(c) || c == '-')),
            None => text.strip_prefix('*'),
        },
    };
    let literal = suffix.unwrap_or(text);
    let is_escape =
        |rest: &str| rest.get(..2).is_some_and(|hex| u8::from_str_radix(hex, 16).is_ok());
    let is_valid = !text.is_empty()
        && literal.chars().all(|c| is_name(c) || "-.~!$&'()+,;=:@%".contains(c))
        && literal.split('%').skip(1).all(is_escape)
        && !literal.starts_with(['(', '+'])
        && !matches!(literal, "." | ".." | "..." | ".+");
    is_valid.then(|| if suffix.is_some() { format!("*{literal}") } else { literal.into() })
}
