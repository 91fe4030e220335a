"""Generates the sample: an invented company's rules, over 100,000 Chinese characters.

A dozen rules that are worth asking about stand among routine clauses made from templates.
"""

from itertools import count, product

RULES = {
    "人力资源部": [
        "员工每年享有十二天带薪年假，未休完的年假可以顺延至次年三月底。",
        "员工出国出差超过十四天的，须提前十个工作日向人力资源部备案。",
    ],
    "财务部": [
        "出国出差的住宿费每晚不得超过一千二百元，回国后十五天内向财务部报销。",
        "单笔超过五万元的付款须由财务总监审批。",
    ],
    "信息安全部": [
        "携带笔记本电脑出国出差的，须向信息安全部申领加密的专用设备。",
        "发现客户数据泄露的，须在两小时内报告信息安全部。",
    ],
    "法务部": [
        "金额超过二十万元的采购合同，签署前须经法务部审查。",
        "客户数据泄露涉及个人信息的，由法务部在三日内通知监管机构。",
    ],
    "采购部": [
        "采购金额超过十万元的，须取得至少三家供应商的报价。",
        "供应商赠送的礼品价值超过二百元的，须上交采购部登记。",
    ],
    "行政部": ["访客须在前台登记，并由员工全程陪同。", "公务用车须提前一天向行政部预约。"],
}
RECORDS = (
    "会议纪要 年度计划 培训记录 工作台账 印章清单 值班日志 考核结果 整改报告 交接清单 内部通知"
)
SITES = "总部 华北分公司 华东分公司 华南分公司 西南分公司 研发中心 物流中心 客服中心 数据中心"
CLAUSES = [
    "{site}的{record}由{department}指定专人保管，保存期限为{n}年，期满后经负责人确认方可销毁。",
    "{department}每{n}个月检查一次{site}的{record}，发现缺漏的，应当书面说明原因并限期补齐。",
    "借阅{site}的{record}应当填写申请单，经{department}同意后办理，并于{n}个工作日内归还。",
    "{site}修订{record}时应当保留原有版本，注明修订日期和理由，并在{n}日内抄送{department}。",
    "{site}的{record}因故损毁的，经办人应当在{n}日内告知{department}，并根据存档副本重新编制。",
]


def handbook() -> str:
    lines, numbers = ["示例公司管理制度"], count(1)
    for chapter, (department, rules) in zip("一二三四五六", RULES.items(), strict=True):
        routine = product(RECORDS.split(), SITES.split(), CLAUSES)
        clauses = [
            clause.format(site=site, record=record, department=department, n=at % 7 + 2)
            for at, (record, site, clause) in enumerate(routine)
        ]
        for place, rule in zip((120, 260), rules, strict=True):
            clauses.insert(place, rule)
        lines += ["", f"第{chapter}章 {department}", ""]
        lines += [f"第{next(numbers)}条 {clause}" for clause in clauses]
    return "\n".join(lines)
