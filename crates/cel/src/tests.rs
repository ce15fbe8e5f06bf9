use serde_json::json;

use super::*;

fn run(source: &str) -> Result<Value, String> {
    let x = json!({"n": 3, "s": "héllo", "list": [3, 1, 2], "map": {"a": 1, "b": 2}, "half": 0.5});
    let domains = Value::map_with_default([("gpu", Value::map([("model", "a100".into())]))], Value::empty_map());
    let program = Program::compile(source, &["x", "domains"]).map_err(|error| format!("compile: {error}"))?;
    program.evaluate(&[Value::from(&x), domains]).map_err(|error| error.to_string())
}

#[test]
fn true_expressions() {
    for source in [
        "x.n * 2 + 1 == 7 && 7 / 2 == 3 && -7 % x.n == -1 && x.half * 2.0 == 1 && 1u < 2 && x.n > 2.5",
        "x.missing == 1 || true",
        "!(x.missing == 1 && false)",
        "(x.n > 1 ? 'a' : x.missing) == 'a'",
        "has(x.map.a) && !has(x.map.c) && 'a' in x.map && 2 in x.list && x.list[0] == 3",
        "x.map == {'b': 2.0, 'a': 1} && [1] + [2] == [1, 2] && x.list != [3, 1] && x.s != null",
        "x.list.all(i, i > 0) && x.list.exists(i, i == 2) && x.list.exists_one(i, i > 2)",
        "[0, 1].exists(i, 1 / i == 1)",
        "x.list.filter(i, i > 1) == [3, 2] && x.list.map(i, i > 1, i * 2) == [6, 4] && x.map.map(k, k) == ['a', 'b']",
        "x.map.all(k, v, x.map[k] == v) && x.list.transformList(i, v, i + v) == [3, 2, 4]",
        "x.map.transformMap(k, v, v > 1, v * 2) == {'b': 4} && x.map.transformMapEntry(k, v, {v: k})[2] == 'b'",
        "cel.bind(m, x.map, cel.bind(x, m.a, x + m.b)) == 3 && cel.bind(bad, x.missing, true)",
        "x.?missing.deeper.orValue(4) == 4 && x.map[?'a'].value() == 1 && !x.list[?9].hasValue()",
        "x.?n.optMap(n, n + 1).or(optional.of(0)) == optional.of(4) && [?x.?missing, ?x.?n] == [3]",
        "!optional.ofNonZeroValue('').hasValue() && x.list.first().value() == 3",
        "domains['gpu'].model == 'a100' && size(domains['other']) == 0 && !('other' in domains)",
        "x.s.size() == 5 && x.s.charAt(1) == 'é' && x.s.substring(2, 4) == 'll' && x.s.upperAscii() == 'HéLLO'",
        "x.s.indexOf('l') == 2 && x.s.indexOf('l', 3) == 3 && x.s.lastIndexOf('l', 2) == 2 && x.s.indexOf('z') == -1",
        "'a,b,c'.split(',', 2) == ['a', 'b,c'] && 'abc'.split('') == ['a', 'b', 'c'] && 'abc'.split('', 2)[1] == 'bc'",
        r#"['a', 'b'].join('-') == 'a-b' && 'aaa'.replace('a', 'b', 2) == 'bba' && strings.quote('a\n') == '"a\\n"'"#,
        r"x.s.matches('^h.l+o$') && !x.s.matches(r'^\w+$') && 'a1b22'.findAll(r'[\d]+') == ['1', '22']",
        "'abc'.find(x.s.substring(0, 0) + 'b.') == 'bc'",
        "x.list.sort() == [1, 2, 3] && !x.list.isSorted() && x.list.sum() == 6 && x.list.min() == 1 && x.list.max() == 3",
        "x.list.sortBy(i, -i) == [3, 2, 1] && x.list.indexOf(2) == 2 && x.list.slice(1, 2) == [1]",
        "[[1], [1, [2]]].flatten(2).distinct().reverse() == [2, 1] && lists.range(2) == [0, 1]",
        "sets.contains(x.list, [1, 2]) && sets.equivalent(x.list, [1, 1, 2, 3]) && !sets.intersects(x.list, [9])",
        "int('12') == 12 && int(2.9) == 2 && string(x.n) == '3' && double(x.n) == 3.0 && type(x.s) == string",
        "quantity('1Gi').isGreaterThan(quantity('1G')) && quantity('1000m') == quantity('1') && !isQuantity('x')",
        "quantity('1k').add(5).sub(quantity('2')).asInteger() == 1003 && quantity('-1m').sign() == -1",
        "!quantity('1500m').isInteger() && quantity('1500m').asApproximateFloat() == 1.5",
        "semver('1.10.0').isGreaterThan(semver('1.9.5')) && semver('1.0.0-rc.1').compareTo(semver('1.0.0')) == -1",
        "semver('1.0.0+a') == semver('1.0.0+b') && !isSemver('v1.2') && semver('v01.2', true).minor() == 2",
        "cidr('10.0.0.0/8').containsIP('10.1.2.3') && !cidr('10.0.0.0/16').containsCIDR('10.0.0.0/8')",
        "ip('::1').isLoopback() && string(cidr('10.1.2.3/16').masked()) == '10.1.0.0/16' && !isIP('::ffff:1.2.3.4')",
    ] {
        assert_eq!(run(source), Ok(Value::Bool(true)), "{source}");
    }
}

#[test]
fn errors_name_their_cause() {
    for (source, expected) in [
        ("x.missing", "no such key: missing"),
        ("domains['other'].model", "no such key: model"),
        ("x.missing == 1 && true", "no such key: missing"),
        ("x.list[3]", "index out of bounds: 3"),
        ("x.n / 0", "division by zero"),
        ("9223372036854775807 + x.n", "integer overflow"),
        ("x.n + x.s", "no such overload: _+_(int, string)"),
        ("x.s.substring(3, 2)", "index out of range"),
        ("[1, 'a'].sort()", "one type"),
        ("quantity('0.5').asInteger()", "cannot convert"),
        ("x.n +", "compile: line 1"),
        ("y", "compile: undeclared reference to 'y'"),
        ("x.frobnicate()", "compile: undeclared reference to 'frobnicate'"),
        ("url('https://example.com')", "compile: the function 'url' is not supported"),
        ("x.s.matches('(')", "compile: invalid regular expression"),
    ] {
        let error = run(source).unwrap_err();
        assert!(error.contains(expected), "{source}: {error}");
    }
}

#[test]
fn work_is_bounded() {
    let doubling = |seed: &str, step: &str, body: &str| {
        format!("cel.bind(a, {seed}, {}{body}{})", format!("cel.bind(a, {step}, ").repeat(40), ")".repeat(40))
    };
    for source in [
        "lists.range(9223372036854775807)".into(),
        "cel.bind(r, lists.range(1000), r.all(a, r.all(b, r.all(c, true)))) || true".into(),
        doubling("x.s", "a + a", "a"),
        doubling("x.s", "a.replace('', a)", "a"),
        doubling("x.list", "[a, a]", "a == a"),
        doubling("x.list", "[a, a]", "a.flatten(99)"),
    ] {
        assert_eq!(run(&source), Err(EvalError::CostLimit.to_string()), "{source}");
    }
    for source in ["(".repeat(2000) + "1" + &")".repeat(2000), "x".to_owned() + &".a".repeat(2000), "1".repeat(20_000)]
    {
        assert!(run(&source).unwrap_err().starts_with("compile: "));
    }
    assert_eq!(run(&("x.n".to_owned() + &" + 1".repeat(60))), Ok(Value::Int(63)));
}

#[test]
fn paths_cover_what_is_read() {
    let source = "a.b['c'][a.k] == 1 && has(a.d.e) && b.?f.orValue([]).all(a, a.g) && a.k.z";
    let program = Program::compile(source, &["a", "b"]).unwrap();
    let paths: Vec<_> = program.paths().iter().map(|path| path.join(".")).collect();
    assert_eq!(paths, ["a.b.c", "a.d.e", "a.k", "b.f"]);
}
