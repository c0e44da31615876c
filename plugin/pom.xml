<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>rag-opensearch</groupId>
  <artifactId>rag-opensearch</artifactId>
  <version>0.1.0</version>
  <description>Grounded answers with exact citations inside _search</description>

  <properties>
    <opensearch.version>3.5.0</opensearch.version>
    <maven.compiler.release>21</maven.compiler.release>
    <maven.compiler.failOnWarning>true</maven.compiler.failOnWarning>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <!-- Fixed, so that the same sources give the same zip. -->
    <project.build.outputTimestamp>2026-01-01T00:00:00Z</project.build.outputTimestamp>
    <tests.phase>none</tests.phase>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.opensearch</groupId>
      <artifactId>opensearch</artifactId>
      <version>${opensearch.version}</version>
      <scope>provided</scope>
    </dependency>
  </dependencies>

  <build>
    <directory>${project.basedir}/target/${opensearch.version}</directory>
    <finalName>rag-opensearch-${opensearch.version}</finalName>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.13.0</version>
        <configuration>
          <proc>none</proc>
          <compilerArgs><arg>-Xlint:all,-classfile,-path</arg></compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.5.2</version>
        <executions>
          <execution><id>default-test</id><phase>${tests.phase}</phase></execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-assembly-plugin</artifactId>
        <version>3.7.1</version>
        <configuration>
          <appendAssemblyId>false</appendAssemblyId>
          <descriptors><descriptor>src/assembly.xml</descriptor></descriptors>
        </configuration>
        <executions>
          <execution><phase>package</phase><goals><goal>single</goal></goals></execution>
        </executions>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>opensearch-2.19</id>
      <properties>
        <opensearch.version>2.19.1</opensearch.version>
        <maven.compiler.release>11</maven.compiler.release>
      </properties>
    </profile>
    <profile>
      <!-- A profile, so that -Dmaven.test.skip downloads neither JUnit nor Surefire. -->
      <id>tests</id>
      <activation><property><name>!maven.test.skip</name></property></activation>
      <properties><tests.phase>test</tests.phase></properties>
      <dependencies>
        <dependency>
          <groupId>org.junit.jupiter</groupId>
          <artifactId>junit-jupiter</artifactId>
          <version>5.11.4</version>
          <scope>test</scope>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
